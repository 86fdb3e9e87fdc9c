"""Adjusting a tool's schema for servers. Cache keys cover the original schema."""

from chatscript.core.messages import Json
from chatscript.core.schemas import map_subschemas


def encode_tool(spec: Json) -> Json:
    """Return a function's `spec` with `items` in each array schema, which OpenAI requires."""
    if "type" in spec:  # a hosted tool
        return spec
    return spec | {"parameters": map_subschemas(spec["parameters"], _add_array_items)}


def _add_array_items(schema: Json) -> Json:
    if "items" in schema or "array" not in str(schema.get("type")):
        return schema
    prefix_items = schema.get("prefixItems")
    # A tuple has no further items, so this changes nothing but for servers that ignore prefixItems.
    if isinstance(prefix_items, list) and prefix_items and schema.get("maxItems") == len(prefix_items):
        return schema | {"items": {"anyOf": prefix_items}}
    return schema | {"items": {}}
