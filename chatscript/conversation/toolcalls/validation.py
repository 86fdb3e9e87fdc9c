"""A tool's schema, and the validation of a call's arguments. It imports pydantic, so import it lazily."""

from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any, NamedTuple, NotRequired, TypedDict

import pydantic
from pydantic.fields import FieldInfo

from chatscript.conversation.toolcalls.signature import EMPTY, is_safe_to_record
from chatscript.conversation.toolcalls.tool import Tool
from chatscript.core.messages import Json
from chatscript.core.schemas import (
    create_type_adapter,
    decode_model_json,
    resolve_reference,
    validate_with_adapter,
)
from chatscript.errors import ConfigError

_MAX_UNION_DEPTH = 5  # a union may refer to itself


class _ArgumentValidator(NamedTuple):
    """The pydantic adapter and the JSON Schema for a tool's parameters."""

    adapter: pydantic.TypeAdapter[Any]
    schema: Json


def build_tool_spec(tool: Tool) -> Json:
    """Return the definition of `tool` that is sent to the model."""
    schema = tool.parameters or _create_validator(tool).schema
    return {"name": tool.name, "description": tool.description, "parameters": schema}


def validate_arguments(tool: Tool, arguments: Json) -> Json:
    """Return `arguments` converted to the parameter types of `tool`, or raise `SchemaMismatch`."""
    arguments = _decode_nested_json(arguments, tool.parameters or _create_validator(tool).schema)
    return arguments if tool.parameters else validate_with_adapter(_create_validator(tool).adapter, arguments)


def _decode_nested_json(arguments: Json, schema: Json) -> Json:
    """Decode each argument sent as JSON text, such as "[4, 5]", whose parameter accepts no string."""
    result = dict(arguments)
    for name, value in arguments.items():
        if isinstance(value, str) and not _accepts_string(schema.get("properties", {}).get(name), schema):
            with suppress(ValueError):
                result[name] = decode_model_json(value, strict=False)
    return result


def _accepts_string(field: object, root: Json, depth: int = 0) -> bool:
    schema = resolve_reference(field, root)
    if (options := schema.get("anyOf") or schema.get("oneOf")) and depth < _MAX_UNION_DEPTH:
        return any(_accepts_string(option, root, depth + 1) for option in options)
    return "string" in str(schema.get("type", "string"))


@lru_cache(maxsize=256)
def _create_validator(tool: Tool) -> _ArgumentValidator:
    """Build the validator for `tool` from a TypedDict with a field for each of its parameters."""
    fields: dict[str, Any] = {}
    not_required: Any = NotRequired
    for parameter in tool.inputs:
        if parameter.kind is parameter.VAR_KEYWORD:
            continue
        hint = parameter.annotation
        for metadata in getattr(hint, "__metadata__", ()):
            if isinstance(metadata, str):
                hint = Annotated[hint, pydantic.Field(description=metadata)]
        if isinstance(parameter.default, FieldInfo):
            fields[parameter.name] = Annotated[hint, parameter.default]
        else:
            fields[parameter.name] = hint if parameter.default is EMPTY else not_required[hint]
    create_typed_dict: Any = TypedDict
    arguments_type = create_typed_dict(tool.name, fields)
    accepts_extra = any(parameter.kind is parameter.VAR_KEYWORD for parameter in tool.inputs)
    arguments_type.__pydantic_config__ = pydantic.ConfigDict(extra="allow" if accepts_extra else "forbid")
    try:
        adapter, schema = create_type_adapter(arguments_type)
    except ConfigError as error:
        raise ConfigError(f"The parameters of tool {tool.name!r} cannot be described. {error}") from None
    del schema["title"]
    for parameter in tool.inputs:
        if (field_schema := schema["properties"].get(parameter.name)) is not None:
            field_schema.pop("title", None)
            if is_safe_to_record(parameter.default) and "$ref" not in field_schema:
                field_schema["default"] = parameter.default
    return _ArgumentValidator(adapter, schema)
