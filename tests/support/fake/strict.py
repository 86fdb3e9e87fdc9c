"""OpenAI's requirements for a JSON schema in strict mode."""

from .replies import RequestRejected

UNSUPPORTED = {"allOf", "oneOf", "not", "if", "patternProperties", "prefixItems", "uniqueItems"}
FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}


def check_schema(format, param):
    if (schema := format.get("schema")) is None:
        return
    errors = [] if schema.get("type") == "object" else ["the root must be of type 'object'"]
    if format.get("strict"):
        errors += ["'anyOf' is not permitted at the root"] * ("anyOf" in schema)
        errors += _find_errors(schema, schema.get("$defs", {}), 0)
    if errors:
        raise RequestRejected(
            f"Invalid schema for '{format['name']}': {errors[0]}.", param, "invalid_json_schema"
        )


def _find_errors(schema, definitions, depth):
    for keyword in sorted(schema.keys() & UNSUPPORTED):
        yield f"'{keyword}' is not permitted"
    if "$ref" in schema:
        if len(schema) > 1:
            yield "$ref cannot have other keywords"
        if schema["$ref"] != "#" and schema["$ref"].removeprefix("#/$defs/") not in definitions:
            yield "a reference must be to a definition at the top"
    elif not schema.keys() & {"type", "anyOf"}:
        yield "a schema must have a 'type'"
    if "format" in schema and schema["format"] not in FORMATS:
        yield f"'{schema['format']}' is not a valid format"
    if len(schema.get("enum", ())) > 1000:
        yield "expected at most 1000 enum values"
    if "array" in schema.get("type", "") and "items" not in schema:
        yield "an array must have 'items'"
    properties = schema.get("properties", {})
    if "object" in schema.get("type", ""):
        depth += 1
        if depth > 10:
            yield "more than 10 levels of nesting"
        if schema.get("additionalProperties") is not False:
            yield "'additionalProperties' must be supplied and be false"
        if set(schema.get("required", ())) != set(properties):
            yield "'required' must hold every key in 'properties'"
    subschemas = [*properties.values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    for subschema in subschemas + ([schema["items"]] if "items" in schema else []):
        yield from _find_errors(subschema, definitions, depth)
