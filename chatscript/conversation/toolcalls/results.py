"""Converting a tool's return value to the text that is sent to the model and recorded.

That text is in the cache key of the next reply, so it must be complete and the same in every process.
"""

import json
import os
import re
import sys
from collections.abc import Iterator
from copy import copy
from typing import Any
from urllib.parse import unquote

from chatscript.core.text import mask_values

_MAX_PLAIN_DEPTH = 20
_NUMBER = r"-?\d+\.?\d*(?:e[-+]?\d+)?"
_SECRET_NAME = (
    r"(?:TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|COOKIE|AUTHORIZATION"
    r"|(?:API|ACCESS|PRIVATE|SECRET)_?KEY(?:_BASE)?|(?<![A-Z])(?:PAT|PASS|AUTH)|_PWD)(?:_?\d+)?$"
)


def serialize_result(value: object) -> str:
    """Return a string unchanged, and any other value as compact JSON."""
    if isinstance(value, str):
        return str.__str__(value)
    if _is_plain_json(value):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    from pydantic_core import to_json

    return to_json(_sort_sets(value), fallback=_convert_unknown, bytes_mode="base64").decode()


def _is_plain_json(value: Any, depth: int = 0) -> bool:
    """Return whether `json` and pydantic write the same text for `value`. They differ on exponents."""
    value_type = type(value)
    if value is None or value_type in (str, bool):
        return True
    if value_type in (int, float):
        return bool(value == 0 or 1e-4 <= abs(value) < 1e16)
    if depth > _MAX_PLAIN_DEPTH:
        return False
    if value_type is dict:
        return all(type(name) is str and _is_plain_json(item, depth + 1) for name, item in value.items())
    return value_type in (list, tuple) and all(_is_plain_json(item, depth + 1) for item in value)


# Subclasses, not lists, because a pydantic model checks each field against its declared type.
class _SortedSet(set[Any]):
    def __iter__(self) -> Iterator[Any]:
        return _sort_members(super().__iter__())


class _SortedFrozenSet(frozenset[Any]):
    def __iter__(self) -> Iterator[Any]:
        return _sort_members(super().__iter__())


def _sort_members(members: Iterator[Any]) -> Iterator[Any]:
    return map(_sort_sets, sorted(members, key=serialize_result))


def _has_stable_hash(value: object) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_has_stable_hash, value))
    return type(value) in (int, float, bool)


def _sort_sets(value: Any) -> Any:
    """Return `value` with each set whose order depends on PYTHONHASHSEED sorted. `value` is not modified."""
    if isinstance(value, set | frozenset):
        if all(map(_has_stable_hash, value)):
            return value
        return _SortedSet(value) if isinstance(value, set) else _SortedFrozenSet(value)
    if isinstance(value, Iterator):
        return map(_sort_sets, value)
    if isinstance(value, list | tuple):
        if not (changes := _sort_children(dict(enumerate(value)))):
            return value
        items = [changes.get(index, item) for index, item in enumerate(value)]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {**value, **changes} if (changes := _sort_children(value)) else value
    value_type = type(value)
    names = getattr(value_type, "__dataclass_fields__", ()) or getattr(value_type, "__pydantic_fields__", ())
    if changes := _sort_children({name: getattr(value, name, None) for name in names}):
        value = copy(value)
        for name, item in changes.items():
            object.__setattr__(value, name, item)  # the class may be frozen
    return value


def _sort_children(children: dict[Any, Any]) -> dict[Any, Any]:
    """Return only the items of `children` that `_sort_sets` replaces."""
    return {name: result for name, item in children.items() if (result := _sort_sets(item)) is not item}


def _convert_unknown(value: Any) -> Any:
    """Return `str(value)`, or the data of an array or a table whose `str` omits or rounds values."""
    text = str(value)
    data = _extract_data(value)
    if data is None:
        return text
    if ".." not in text and "…" not in text:
        printed_numbers = set(map(float, re.findall(_NUMBER, text)))
        if printed_numbers.issuperset(_find_floats(data)):
            return text
    return _sort_sets(data)


def _extract_data(value: Any) -> Any:
    """Return an array, a series or a data frame as lists and dicts, and None for any other value."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(value, pandas.DataFrame | pandas.Series):
        frame = value.to_frame() if isinstance(value, pandas.Series) else value
        frame = frame.astype(object).where(frame.notna(), None)
        has_default_index = frame.index.name is None and frame.index.equals(pandas.RangeIndex(len(frame)))
        if not has_default_index:
            frame = frame.reset_index(allow_duplicates=True)
        return {"columns": frame.columns.tolist(), "data": frame.to_numpy().tolist()}
    if hasattr(value, "columns") and hasattr(value, "rows") and hasattr(value, "to_dicts"):  # polars
        return {"columns": value.columns, "data": value.rows()}
    if getattr(value, "shape", None):  # a scalar's shape is empty
        for method_name in ("tolist", "to_list"):
            if hasattr(value, method_name):
                return getattr(value, method_name)()
    return None


def _find_floats(data: object) -> Iterator[float]:
    """Yield the finite floats in nested lists and dicts."""
    if isinstance(data, list | tuple | dict):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _find_floats(item)
    elif isinstance(data, float) and abs(data) < float("inf"):
        yield data


def is_secret_variable(name: str, value: str) -> bool:
    """Return whether the environment variable `name` appears to hold a credential, and not a path to one."""
    name = name.upper()
    if name.endswith("KEY") and not re.search(_SECRET_NAME, name):
        is_secret = not re.fullmatch(r"[A-Za-z_.-]{,19}", value)  # SORT_KEY=created_at is not a credential
    else:
        is_secret = bool(re.search(_SECRET_NAME, name))
    return is_secret and not (os.path.isabs(value) and os.path.exists(value))


def mask_secrets(text: str) -> str:
    """Replace the values of secret environment variables, and the passwords of URLs in any, with `***`."""
    secrets: set[str] = set()
    for name, value in os.environ.items():
        if is_secret_variable(name, value):
            secrets.add(value.strip())
        if "@" in value:
            for password in re.findall(r"://[^/\s:@]*:([^/\s]+)@", value):
                secrets |= {password, unquote(password)}
    # A result that is not a string holds the secret in its JSON form.
    return mask_values(text, secrets | {json.dumps(secret, ensure_ascii=False)[1:-1] for secret in secrets})
