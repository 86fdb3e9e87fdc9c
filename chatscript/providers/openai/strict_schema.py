"""Converting a schema for strict mode, in which OpenAI enforces a subset of JSON Schema."""

from contextlib import suppress
from typing import Any

from chatscript.core.messages import Json

_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf"),
    *("$defs", "$ref", "title", "description", "minimum", "maximum", "minItems", "maxItems"),
    *("exclusiveMinimum", "exclusiveMaximum", "multipleOf", "format"),
}
_FORMATS = (None, "date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_MAX_DEPTH = 10
_MAX_ENUM_MEMBERS = 250  # beyond this, OpenAI also limits their length


class _UnsupportedSchemaError(Exception):
    """Strict mode cannot express the schema."""


def build_schema_format(schema: Json) -> Json:
    """Return the response format for `schema`: strict if that preserves its meaning, or else advisory."""
    with suppress(_UnsupportedSchemaError):
        if not schema.keys() & {"anyOf", "enum", "const"}:  # strict mode forbids these at the root
            result = _make_strict({name: value for name, value in schema.items() if name != "$schema"})
            return {"name": "reply", "schema": result, "strict": True}
    return {"name": "reply", "schema": schema, "strict": False}


def _make_strict(schema: Any, depth: int = 1) -> Json:
    """Return `schema` with additional properties forbidden, or raise `_UnsupportedSchemaError`."""
    if not isinstance(schema, dict) or not schema.keys() <= _KEYWORDS:
        raise _UnsupportedSchemaError
    if not schema.keys() & {"type", "anyOf", "$ref"} or ("$ref" in schema and len(schema) > 1):
        raise _UnsupportedSchemaError
    if schema.get("format") not in _FORMATS or len(schema.get("enum", ())) > _MAX_ENUM_MEMBERS:
        raise _UnsupportedSchemaError
    if depth > _MAX_DEPTH or not schema.get("$ref", "#/$defs/").startswith("#/$defs/"):
        raise _UnsupportedSchemaError
    result = dict(schema)
    schema_type = schema.get("type", "")
    if "object" in schema_type:
        properties = schema.get("properties")
        required = schema.get("required", ())
        if not properties or schema.get("additionalProperties") or set(required) != set(properties):
            raise _UnsupportedSchemaError
        result["additionalProperties"] = False
    if "array" in schema_type:
        result["items"] = _make_strict(schema.get("items"), depth + 1)
    for name in schema.keys() & {"properties", "$defs"}:
        result[name] = {key: _make_strict(subschema, depth + 1) for key, subschema in schema[name].items()}
    if "anyOf" in schema:
        result["anyOf"] = [_make_strict(subschema, depth) for subschema in schema["anyOf"]]
    return result
