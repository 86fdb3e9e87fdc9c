"""The table's rows. Each module's `ROWS` maps the names that `ONLY=` accepts to benchmark functions."""

import importlib
import pkgutil
from collections.abc import Callable

from ..report import Result
from ..runner import Runner


def discover_rows() -> dict[str, Callable[[Runner], Result]]:
    names = [module_info.name for module_info in pkgutil.iter_modules(__path__)]
    names.sort(key=lambda name: (name != "replay", name != "live"))  # the headline rows come first
    modules = (importlib.import_module(f"{__name__}.{name}") for name in names)
    return {name: row for module in modules for name, row in module.ROWS.items()}
