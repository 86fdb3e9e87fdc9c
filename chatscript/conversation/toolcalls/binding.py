"""A tool's bound values: a partial's arguments, a closure's variables or an object's attributes."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from inspect import unwrap
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

from chatscript.core.text import compute_digest

_MAX_DEPTH, _MAX_ITEMS = 3, 30  # of the containers that a hash covers


def get_binding(fn: Callable[..., Any]) -> object:
    """Return the object that holds the bound values of `fn`, or None for a plain function."""
    if not isinstance(fn, FunctionType):
        return getattr(fn, "__self__", fn)
    is_lambda_with_default = fn.__name__ == "<lambda>" and fn.__defaults__  # lambda account=account: ...
    return fn if getattr(unwrap(fn), "__closure__", None) or is_lambda_with_default else None


def hash_bound_scalars(binding: object) -> str:
    """Return a hash of the strings and numbers in `binding`, or "" if it has none.

    An offline clone must get the same hash. So it omits paths, and containers, which tools often modify.
    """
    scalars = [value for value in _list_values(binding) if isinstance(value, str | int | float)]
    return _hash_values([value for value in scalars if not (isinstance(value, str) and os.path.isabs(value))])


def hash_bound_data(binding: object) -> str:
    """Return a hash of the plain data in `binding`, paths and containers included, or "" if it has none."""
    return _hash_values(
        [data for value in _list_values(binding) if (data := _extract_data(value)) is not None]
    )


def _list_values(binding: object) -> list[object]:
    if isinstance(binding, partial):
        return [*binding.args, *binding.keywords.values()]
    if not isinstance(binding, FunctionType):
        return [] if isinstance(binding, type | ModuleType) else [*getattr(binding, "__dict__", {}).values()]
    values = [*(binding.__defaults__ or ())]
    for cell in getattr(unwrap(binding), "__closure__", None) or ():
        with suppress(ValueError):  # the variable is not assigned yet
            values.append(cell.cell_contents)
    return values


def _extract_data(value: object, depth: int = 0) -> object:
    """Return the part of `value` that is the same in every process, or None if there is none."""
    if isinstance(value, str | int | float | os.PathLike):
        return str(value)
    if hasattr(type(value), "__dataclass_fields__") or hasattr(type(value), "__pydantic_fields__"):
        value = getattr(value, "__dict__", None)
    if depth < _MAX_DEPTH and isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return [_extract_data(item, depth + 1) for item in islice(items, _MAX_ITEMS)]
    return None


def _hash_values(values: list[Any]) -> str:
    return compute_digest(ascii(values).encode())[:8] if values else ""
