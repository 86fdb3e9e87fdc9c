"""`once`: a value that is computed one time and then replayed."""

import builtins
import json
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import Any

from chatscript.core.messages import Take
from chatscript.errors import ConfigError
from chatscript.replay.operation import Operation
from chatscript.replay.recording import Recording

# Non-JSON types that are recorded as strings, with the method that parses each ("" for the constructor).
_STRING_TYPES = {
    "datetime.date": "fromisoformat",
    "datetime.datetime": "fromisoformat",
    "datetime.time": "fromisoformat",
    "decimal.Decimal": "",
    "uuid.UUID": "",
}
_FROZENDICT = getattr(builtins, "frozendict", dict)  # Python 3.14 replays a recorded frozendict as a dict
_CONTAINERS: dict[str, Callable[[Any], object]] = {"$tuple": tuple, "$dict": dict, "$frozendict": _FROZENDICT}


def once[T](name: str, fn: Callable[[], T]) -> T:
    """Return the recorded value of `fn()`, such as a date or a random choice in a prompt.

    It may be JSON data, with tuples, dates, times, decimals and UUIDs. Editing `fn` recomputes it in an
    online run, and so does `--redo NAME`.
    """
    if not isinstance(name, str) or not name or not callable(fn):
        raise ConfigError("once() takes a name and a function, not yet called: once('today', date.today).")

    @cache
    def get_code_hash() -> str:
        from chatscript.conversation.toolcalls.code_hash import hash_user_code

        return hash_user_code(fn)

    def compute_take(_: Operation) -> Take:
        return Take(
            json.dumps(_encode_value(fn(), name), ensure_ascii=False), source="code", code=get_code_hash()
        )

    def is_stale(take: Take) -> bool:
        return take.code is not None and take.code != get_code_hash()

    text = Recording("once", name).resolve(compute_take, is_stale=is_stale)[0].text
    try:
        value: T = json.loads(text, object_hook=_decode_object)  # also on the first run, so all runs agree
    except (ValueError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ConfigError(
            f"The recorded value of once({name!r}) cannot be read: {error}. "
            "Fix it, or recompute it with --redo."
        ) from None
    return value


def _encode_value(value: object, name: str) -> object:
    """Return `value` as JSON data, with a "$type" tag on each value that JSON cannot represent."""
    value_type = type(value)
    if value is None or value_type in (str, int, float, bool):
        return value
    if type(value) is list:
        return [_encode_value(item, name) for item in value]
    if type(value) is tuple:
        return {"$tuple": _encode_value(list(value), name)}
    if type(value) is dict:
        if all(type(key) is str and not key.startswith("$") for key in value):
            return {key: _encode_value(item, name) for key, item in value.items()}
        return {"$dict": _encode_value([list(pair) for pair in value.items()], name)}
    if value_type is _FROZENDICT and isinstance(value, Mapping):
        return {"$frozendict": _encode_value([list(pair) for pair in value.items()], name)}
    if (type_name := f"{value_type.__module__}.{value_type.__name__}") in _STRING_TYPES:
        return {f"${type_name}": str(value)}
    raise ConfigError(
        f"once({name!r}) cannot record a {value_type.__name__}. Return text, numbers, lists or dicts."
    )


def _decode_object(data: dict[str, Any]) -> object:
    """Return the value that the tagged object `data` encodes, or `data` if it has no tag."""
    tag = next(iter(data), "")
    content: Any = data.get(tag)
    if tag in _CONTAINERS:
        return _CONTAINERS[tag](content)
    if tag.startswith("$") and (type_name := tag[1:]) in _STRING_TYPES:
        module, _, name = type_name.partition(".")
        value_type = getattr(import_module(module), name)
        return getattr(value_type, _STRING_TYPES[type_name], value_type)(content)
    return data
