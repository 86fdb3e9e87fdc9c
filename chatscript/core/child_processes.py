"""Carrying a run's options into `multiprocessing` children, which start from a fresh interpreter."""

import json
import os
import sys
from typing import TYPE_CHECKING

from chatscript.core.config import RedoTarget, RunConfig

if TYPE_CHECKING:
    from multiprocessing.process import BaseProcess

OPTIONS_VARIABLE = "CHATSCRIPT_PARENT"


def get_parent_process() -> BaseProcess | None:
    """Return the process that started this one through `multiprocessing`, if any."""
    # Another thread may be halfway through importing the module, which never happens in a child.
    find_parent = getattr(sys.modules.get("multiprocessing"), "parent_process", None)
    return find_parent() if find_parent else None


def has_started_children() -> bool:
    """Return whether this process has started any `multiprocessing` child."""
    return any(name.startswith("multiprocessing.popen_") for name in list(sys.modules))


def serialize_options(config: RunConfig) -> str:
    """Return the options that were set in this process, as JSON."""
    return json.dumps([config.flags, config.configured, config.redo_targets], default=_describe_function)


def restore_options(config: RunConfig, serialized: str) -> None:
    """Adopt the parent's options. A function is unset unless this process has configured the same one."""
    *inherited_layers, redo_targets = json.loads(serialized)
    for layer, inherited in zip((config.flags, config.configured), inherited_layers, strict=True):
        if isinstance(description := inherited.get("approve"), list):
            own_function = layer.get("approve")
            inherited["approve"] = own_function if _describe_function(own_function) == description else None
        layer.clear()
        layer.update(inherited)
    config.redo_targets = [RedoTarget(*target) for target in redo_targets]
    config.revision += 1


def inherit_options(config: RunConfig) -> None:
    """In a child or a fork server, restore the options that the parent left in the environment."""
    process_module = sys.modules.get("multiprocessing.process")
    if not process_module or OPTIONS_VARIABLE not in os.environ:
        return
    # While a spawned child is still importing the main script, parent_process() is not set yet.
    is_starting = getattr(process_module.current_process(), "_inheriting", False)
    is_fork_server = any("multiprocessing.forkserver import" in argument for argument in sys.orig_argv)
    if is_starting or is_fork_server or get_parent_process():
        restore_options(config, os.environ[OPTIONS_VARIABLE])


def _describe_function(function: object) -> list[object]:
    """Return the name and first line of `function`, by which a child recognises its own copy of it."""
    name = getattr(function, "__qualname__", type(function).__qualname__)
    return [name, getattr(getattr(function, "__code__", None), "co_firstlineno", None)]
