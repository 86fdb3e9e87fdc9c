"""Validate JSON against the SDK's parameter types, and also reject unknown keys and nulls."""

from collections.abc import Mapping
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin, get_type_hints

from typing_extensions import is_typeddict

from .replies import RequestRejected

SCALARS = {str: (str,), bool: (bool,), int: (int,), float: (int, float)}


def check_type(value, expected_type, allowed_keys):
    """Reject `value` unless it matches `expected_type`. Unknown keys in `allowed_keys` are accepted."""
    for path, code in _find_errors(value, expected_type, allowed_keys, ()):
        param = "".join(
            f"[{segment}]" if isinstance(segment, int) else f".{segment}" for segment in path
        ).lstrip(".")
        raise RequestRejected(f"{code.replace('_', ' ').capitalize()}: '{param}'.", param, code)


def _find_errors(value, expected_type, allowed_keys, path):
    origin, args = get_origin(expected_type), get_args(expected_type)
    if expected_type in (object, Any):
        return
    if value is None:
        yield path, "null_value"
    elif origin in (Required, NotRequired, Annotated):
        yield from _find_errors(value, args[0], allowed_keys, path)
    elif origin in (Union, UnionType):
        yield from _find_union_errors(value, args, allowed_keys, path)
    elif origin is Literal:
        if value not in args:
            yield path, "invalid_value"
    elif type(value) not in _get_json_types(expected_type):
        yield path, "invalid_type"
    elif is_typeddict(expected_type):
        yield from _find_field_errors(value, _get_fields(expected_type), allowed_keys, path)
    elif isinstance(value, dict | list):
        for segment, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _find_errors(item, args[-1], allowed_keys, (*path, segment))


def _find_union_errors(value, member_types, allowed_keys, path):
    """Return no errors if `value` matches one of `member_types`, else those of the closest match."""
    attempts = []
    for expected_type in member_types:
        attempts.append(list(_find_errors(value, expected_type, allowed_keys, path)))
        if not attempts[-1]:
            return []
    discriminator_paths = {path, (*path, "type"), (*path, "role")}
    return min(
        attempts,
        key=lambda errors: (
            any(error_path in discriminator_paths for error_path, _ in errors),
            path in dict(errors),
        ),
    )


def _find_field_errors(value, fields, allowed_keys, path):
    for key, item in value.items():
        if key in fields:
            yield from _find_errors(item, fields[key], allowed_keys, (*path, key))
        elif key not in allowed_keys:
            yield (*path, key), "unknown_parameter"
    for key, expected_type in fields.items():
        if get_origin(expected_type) is Required and key not in value:
            yield (*path, key), "missing_required_parameter"


@cache
def _get_json_types(expected_type):
    origin = get_origin(expected_type)
    if is_typeddict(expected_type) or origin in (dict, Mapping):
        return (dict,)
    return (list,) if origin else SCALARS.get(expected_type, ())


@cache
def _get_fields(expected_type):
    return get_type_hints(expected_type, include_extras=True)
