"""Formatting a function's signature for cache keys, identically for every Python and spelling of a hint."""

import enum
import inspect
import json
import types
import typing
from annotationlib import Format
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from chatscript.core.docstrings import read_docstring
from chatscript.errors import ConfigError

EMPTY = inspect.Parameter.empty
_CONSTRAINTS = (
    *("description", "alias", "default"),
    *("gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "pattern"),
)


def resolve_parameters(fn: Callable[..., Any], name: str) -> list[inspect.Parameter]:
    """Return the parameters of tool `fn` that the model may set: not *args, nor what a partial has bound."""
    bound_keywords = fn.keywords if isinstance(fn, partial) else {}
    inner = inspect.unwrap(fn.func if isinstance(fn, partial) else fn)
    try:
        declared = inspect.signature(fn, annotation_format=Format.FORWARDREF).parameters.values()
        settable = [p for p in declared if p.kind is not p.VAR_POSITIONAL and p.name not in bound_keywords]
        # Only these hints are evaluated, so that those of the result and bound arguments need not resolve.
        hints = types.SimpleNamespace(
            __annotations__={p.name: p.annotation for p in settable if p.annotation is not EMPTY}
        )
        namespace = getattr(inner, "__globals__", None) or vars(inspect.getmodule(inner) or types)
        resolved = typing.get_type_hints(hints, namespace, include_extras=True)
    except (NameError, ValueError, TypeError) as error:
        raise ConfigError(
            f"Cannot read the signature of tool {name!r}: {error}. Wrap it in a function whose hints are "
            "defined at the top of its module."
        ) from None
    return [p.replace(annotation=resolved.get(p.name, Any)) for p in settable]


def is_safe_to_record(default: object) -> bool:
    """Return whether `default` may be sent and recorded. A long string may be an API key."""
    return (
        default is None
        or type(default) in (bool, int, float)
        or (type(default) is str and len(default) <= 20)
    )


def format_signature(inputs: list[inspect.Parameter]) -> str:
    """Return the parameters `inputs` as comma-separated "name: hint = default" text."""
    return ", ".join(
        _format_field(f"**{p.name}" if p.kind is p.VAR_KEYWORD else p.name, p.annotation, p.default, ())
        for p in inputs
    )


def _format_field(name: str, hint: object, default: object, parents: tuple[type, ...]) -> str:
    text = f"{name}: {_format_hint(hint, parents)}"
    if default is EMPTY:
        return text
    if is_safe_to_record(default):
        return f"{text} = {json.dumps(default)}"
    return f"{text} = {_format_constraints(default) or '...'}"


def _format_constraints(metadata: object) -> str:
    """Return the constraints of `metadata`, such as a pydantic Field, as JSON, or "" if it has none."""
    if isinstance(metadata, str):
        return ""
    parts = (metadata, *getattr(metadata, "metadata", ()))
    attributes = ((name, getattr(part, name, None)) for part in parts for name in _CONSTRAINTS)
    constraints = {name: value for name, value in attributes if isinstance(value, str | int | float)}
    if not is_safe_to_record(constraints.get("default")):
        constraints["default"] = "..."
    return json.dumps(constraints) if constraints else ""


def _format_hint(hint: Any, parents: tuple[type, ...]) -> str:
    """Return the canonical text of `hint`. `parents` are the types being expanded, which ends recursion."""
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        texts = (json.dumps(arg) if isinstance(arg, str) else _format_constraints(arg) for arg in args[1:])
        return " ".join(filter(None, [_format_hint(args[0], parents), *texts]))
    if origin is typing.Literal:
        return _format_union(json.dumps(getattr(arg, "value", arg), default=str) for arg in args)
    if origin in (typing.Union, types.UnionType):
        return _format_union(_format_hint(arg, parents) for arg in args)
    if origin in (typing.Required, typing.NotRequired):
        return _format_hint(args[0], parents)
    if origin and args:
        return f"{_format_hint(origin, parents)}[{', '.join(_format_hint(arg, parents) for arg in args)}]"
    if hasattr(hint, "__value__") and hint not in parents:  # a `type` statement
        return _format_hint(hint.__value__, (*parents, hint))
    hint = origin or hint
    name = "None" if hint is types.NoneType else "..." if hint is ... else getattr(hint, "__name__", "?")
    is_expandable = isinstance(hint, type) and hint not in parents
    return name + _format_members(hint, (*parents, hint)) if is_expandable else name


def _format_union(choices: Iterable[str]) -> str:
    """Join `choices`, sorted, since `typing` may return a cached equal union that has another order."""
    return " | ".join(sorted(choices, key=lambda choice: (choice == "None", choice)))


def _format_members(cls: Any, parents: tuple[type, ...]) -> str:
    """Return the members of `cls` if it is an enum, pydantic model, dataclass, TypedDict or NamedTuple."""
    if issubclass(cls, enum.Enum):
        return json.dumps([member.value for member in cls], default=str)
    if fields := getattr(cls, "model_fields", None):
        members = [
            _format_field(name, field.annotation, EMPTY if field.is_required() else field.default, parents)
            + _format_constraints(field)
            for name, field in fields.items()
        ]
    elif any(hasattr(cls, marker) for marker in ("__dataclass_fields__", "__optional_keys__", "_fields")):
        try:
            hints = typing.get_type_hints(cls, include_extras=True)
        except NameError as error:
            raise ConfigError(
                f"Cannot read the hints of {cls.__name__}, which a tool takes: {error}. "
                "Define that at the top of its module."
            ) from None
        members = [
            _format_field(name, hint, _get_field_default(cls, name, hint), parents)
            for name, hint in hints.items()
        ]
    else:
        return ""
    text = read_docstring(cls)
    is_generated = text.startswith(f"{cls.__name__}(")  # dataclasses and named tuples write their own
    return "{" + ", ".join(members) + "}" + (f" {json.dumps(text)}" if text and not is_generated else "")


def _get_field_default(cls: Any, name: str, hint: object) -> object:
    """Return the default of field `name`: EMPTY if it is required, `...` if it has no fixed default."""
    if field := getattr(cls, "__dataclass_fields__", {}).get(name):
        from dataclasses import MISSING

        if field.default is MISSING:
            return EMPTY if field.default_factory is MISSING else ...
        return field.default
    if not hasattr(cls, "__optional_keys__"):
        return getattr(cls, "_field_defaults", {}).get(name, EMPTY)
    # With postponed annotations, __optional_keys__ ignores Required and NotRequired.
    qualifier = typing.get_origin(hint)
    is_optional = name in cls.__optional_keys__ and qualifier is not typing.Required
    return ... if is_optional or qualifier is typing.NotRequired else EMPTY
