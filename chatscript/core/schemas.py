"""Converting a Python type or a JSON Schema to a request's schema, and validating the model's JSON."""

import json
import re
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from chatscript.core.docstrings import read_docstring
from chatscript.core.messages import Json, is_nested_deeper, to_canonical_json
from chatscript.errors import ConfigError

if TYPE_CHECKING:
    import jsonschema
    import pydantic

MAX_CHARACTERS, MAX_DEPTH = 10_000_000, 100  # of the JSON that a model writes
_CODE_FENCE = re.compile(r"^```[\w ]*\n(.*?)^```", re.DOTALL | re.MULTILINE)
_STRING_LITERAL = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
# LaTeX commands that begin like a JSON escape. The short ones could also be an escape and then a word.
_LATEX_COMMAND = re.compile(
    r"\\(?:frac|forall|beta|binom|boxed|boldsymbol|bigcup|bigcap|bmod|bullet|nabla|notin|rho|rangle|rceil|rfloor"
    r"|rightarrow|times|theta|tilde|tfrac|triangle|therefore)(?![A-Za-z])"
    r"|\\(?:begin|bar|text(?:bf|it|rm|tt)?)\{|\\right[)\]|]"
)
_SHORT_LATEX_COMMAND = re.compile(r"\\(?:tau|tanh?|to|top|nu|ne|neq|neg|bar|bot|big|right)(?![A-Za-z])")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
# Group 1 is an escaped backslash or a surrogate pair. Any other match is an unpaired surrogate.
_UNPAIRED_SURROGATE = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE)
_SCHEMA_MAP_KEYWORDS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_SCHEMA_KEYWORDS = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "propertyNames"),
    *("additionalProperties", "unevaluatedProperties"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
}


class SchemaMismatch(Exception):
    """JSON is invalid or does not match its schema. The message is sent to the model."""


def decode_model_json(text: str, strict: bool = True) -> Any:
    """Parse a model's JSON `text`, after repairing its escapes. Raise ValueError if it is invalid."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"it has more than {MAX_CHARACTERS:,} characters")
    if _LATEX_COMMAND.search(text) or _SURROGATE_ESCAPE.search(text):
        text = _STRING_LITERAL.sub(lambda match: _repair_escapes(match[0]), text)
    with suppress(RecursionError):
        value = json.loads(text, strict=strict)
        if not is_nested_deeper(value, MAX_DEPTH):
            return value
    raise ValueError(f"it is nested more than {MAX_DEPTH} deep")


def _repair_escapes(literal: str) -> str:
    """Return a JSON string `literal` with LaTeX backslashes escaped, and unpaired surrogates replaced."""
    if "\\\\" not in literal and _LATEX_COMMAND.search(literal):  # else the model does escape backslashes
        for pattern in (_LATEX_COMMAND, _SHORT_LATEX_COMMAND):
            literal = pattern.sub(r"\\\g<0>", literal)
    return _UNPAIRED_SURROGATE.sub(lambda match: match[1] or "\ufffd", literal)


def strip_code_fence(text: str) -> str:
    """Return the first fenced block of `text`, unless `text` starts as JSON or has no such block."""
    fenced = None if text.lstrip().startswith(("{", "[")) else _CODE_FENCE.search(text)
    return fenced[1] if fenced else text


def map_subschemas(schema: Any, transform: Callable[[Json], Json]) -> Any:
    """Return a copy of `schema` with `transform` applied to it and to each of its subschemas."""
    if isinstance(schema, list):
        return [map_subschemas(item, transform) for item in schema]
    if not isinstance(schema, dict):
        return schema
    mapped = dict(schema)
    for keyword, value in schema.items():
        if keyword in _SCHEMA_KEYWORDS:
            mapped[keyword] = map_subschemas(value, transform)
        elif keyword in _SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
            mapped[keyword] = {name: map_subschemas(item, transform) for name, item in value.items()}
    return transform(mapped)


def resolve_reference(schema: object, root: Json) -> Json:
    """Return `schema`, or the definition in `root` that its `$ref` names. An unknown schema gives {}."""
    if isinstance(schema, dict) and isinstance(reference := schema.get("$ref"), str):
        schema = root
        for segment in reference.split("/")[1:]:
            schema = schema.get(segment) if isinstance(schema, dict) else None
    return schema if isinstance(schema, dict) else {}


class _WrapperSchema(dict[str, Any]):
    """An object schema whose `value` property is the user's schema, unchanged, as cache keys cover it."""


def encode_schema(data: Json) -> Json:
    """Return `Schema.data` as it is sent: references to the user's root point into the wrapper."""

    def rebase_reference(schema: Json) -> Json:
        reference = schema.get("$ref", "")
        if re.match(r"#($|/(?!\$defs/|definitions/))", reference):
            return schema | {"$ref": f"#/properties/value{reference[1:]}"}
        return schema

    encoded: Json = map_subschemas(data, rebase_reference) if isinstance(data, _WrapperSchema) else data
    return encoded


def _unwrap_recursively(value: Any) -> Any:
    if isinstance(value, dict) and value.keys() == {"value"}:
        return _unwrap_recursively(value["value"])
    return [_unwrap_recursively(item) for item in value] if isinstance(value, list) else value


class Schema:
    """The JSON Schema (`data`) and the validator for `source`, which is a Python type or a JSON Schema."""

    def __init__(self, source: object) -> None:
        data, self._validate = (
            _compile_json_schema(source) if isinstance(source, Mapping) else _compile_type(source)
        )
        # Servers require an object at the root, so any other type is wrapped in one.
        self._is_wrapped = data.get("type") != "object"
        if self._is_wrapped:
            definitions: Json = {name: data[name] for name in ("$defs", "definitions") if name in data}
            value_schema = {name: value for name, value in data.items() if name not in definitions}
            data = {"type": "object", "properties": {"value": value_schema}, "required": ["value"]}
            data |= definitions
        self.data: Json = to_canonical_json(data, "the schema")
        if self._is_wrapped:
            self.data = _WrapperSchema(self.data)

    def parse_reply(self, text: str) -> Any:
        """Return the validated value of the reply `text`, or raise `SchemaMismatch`."""
        try:
            value = decode_model_json(strip_code_fence(text))
        except ValueError as error:
            raise SchemaMismatch(f"That is not valid JSON: {error}.") from None
        if self._is_wrapped and isinstance(value, dict) and value.keys() == {"value"}:
            value = value["value"]
        try:
            return self._validate(value)
        except SchemaMismatch:
            if encode_schema(self.data) != self.data:  # a recursive schema: the wrapper may be repeated too
                with suppress(SchemaMismatch):
                    return self._validate(_unwrap_recursively(value))
            raise

    def __str__(self) -> str:
        return json.dumps(encode_schema(self.data), ensure_ascii=False)


def _compile_json_schema(source: Mapping[str, Any]) -> tuple[Json, Callable[[Any], Any]]:
    """Return `source` as canonical JSON data, and a function that validates a value against it."""
    data = to_canonical_json(source, "the schema")
    return data, _create_json_schema_validator(json.dumps(data))


@lru_cache(maxsize=64)
def _create_json_schema_validator(text: str) -> Callable[[Any], Any]:
    """Return a validator for the JSON Schema `text`. Raise ConfigError if the schema itself is invalid."""
    import jsonschema
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable

    data = json.loads(text)
    validator_class = jsonschema.validators.validator_for(data)
    if not data.keys() & {"type", "properties", "enum", "anyOf", "oneOf", "allOf", "$ref"}:
        raise ConfigError(
            'A dict is taken as a JSON Schema, such as {"type": "object", "properties": {...}}.'
        )
    if re.search(r'"\$(dynamicR|r)ef": "[^#]', text):
        raise ConfigError("The schema refers to another document. Put what it needs under $defs.")
    try:
        validator_class.check_schema(data)
    except jsonschema.SchemaError as error:
        raise ConfigError(
            f"The schema is not valid JSON Schema at {error.json_path}: {error.message}."
        ) from None
    data.pop("$schema", None)  # or a $ref to the root would switch back to the unextended validator
    extended_class = jsonschema.validators.extend(validator_class, {"multipleOf": _validate_multiple_of})  # type: ignore[no-untyped-call]
    validator = extended_class(data, registry=Registry(), format_checker=_create_format_checker())
    for pointer in re.findall(r'"\$ref": ("#/[^"]*")', text):  # or it would fail once a reply is paid for
        try:
            Registry().resolver_with_root(Resource.opaque(data)).lookup(json.loads(pointer))
        except Unresolvable:
            raise ConfigError(f"The schema refers to {pointer}, which it does not define.") from None

    def validate_value(value: Any) -> Any:
        try:
            problems = [f"{error.json_path}: {error.message[:200]}" for error in validator.iter_errors(value)]
        except RecursionError, Unresolvable:
            raise ConfigError("A $ref in the schema is unresolvable or circular.") from None
        if problems:
            raise _create_mismatch_error(problems)
        return value

    return validate_value


def _validate_multiple_of(
    validator: Any, divisor: float, value: Any, schema: Json
) -> Iterator[jsonschema.ValidationError]:
    """Compare in decimal, since in binary floating point 19.99 is not a multiple of 0.01."""
    from fractions import Fraction

    import jsonschema

    if validator.is_type(value, "number"):
        with suppress(ValueError):  # NaN and infinity
            if Fraction(str(value)) % Fraction(str(divisor)) == 0:
                return
        yield jsonschema.ValidationError(f"{value!r} is not a multiple of {divisor}")


def _create_format_checker() -> jsonschema.FormatChecker:
    """Check a fixed set of formats. The default set depends on which optional packages are installed."""
    from datetime import datetime, time

    import jsonschema

    checker = jsonschema.FormatChecker(["date", "email", "ipv4", "ipv6", "uuid"])

    def register_format(name: str, parse: Callable[[str], object]) -> None:
        checker.checks(name, ValueError)(lambda value: not isinstance(value, str) or bool(parse(value)))

    register_format("date-time", datetime.fromisoformat)
    register_format("time", time.fromisoformat)
    register_format("duration", re.compile(r"-?P(?=.)([\d.]+[YMWD])*(T([\d.]+[HMS])+)?").fullmatch)
    register_format("uri", re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:\S*").fullmatch)
    return checker


def _compile_type(python_type: Any) -> tuple[Json, Callable[[Any], Any]]:
    """Return the JSON Schema of `python_type`, and a function that converts JSON data to that type."""
    if isinstance(python_type, str) or not isinstance(python_type, Hashable):
        raise ConfigError(
            f"extract() takes a class or a JSON Schema, not an instance of {type(python_type).__name__}."
        )
    if sys.flags.optimize >= 2 and isinstance(python_type, type):
        read_docstring(python_type)  # raises if -OO removed a docstring that the schema would contain
    adapter, data = _create_cached_adapter(python_type)
    return data, lambda value: validate_with_adapter(adapter, value)


def create_type_adapter(python_type: Any) -> tuple[pydantic.TypeAdapter[Any], Json]:
    """Return a pydantic adapter for `python_type`, and its JSON Schema."""
    import pydantic

    try:
        adapter = pydantic.TypeAdapter(python_type)
        data = adapter.json_schema()
    except (pydantic.PydanticUserError, TypeError, NameError) as error:
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise ConfigError(
            f"There is no JSON Schema for {python_type!r}: {reason}. "
            "Use a pydantic model, a dataclass, a TypedDict, a type such as list[str], or a JSON Schema."
        ) from None
    if "$ref" in data:  # a recursive type: servers require the object itself at the root
        data = data["$defs"][data.pop("$ref").rpartition("/")[2]] | data
    return adapter, data


_create_cached_adapter = lru_cache(maxsize=64)(create_type_adapter)


def validate_with_adapter(adapter: pydantic.TypeAdapter[Any], value: object) -> Any:
    """Convert the JSON data `value` with `adapter`, or raise `SchemaMismatch`."""
    import pydantic

    try:
        return adapter.validate_json(json.dumps(value))
    except pydantic.ValidationError as error:
        problems = [f"{'.'.join(map(str, item['loc'])) or '$'}: {item['msg']}" for item in error.errors()]
        raise _create_mismatch_error(problems) from None


def _create_mismatch_error(problems: list[str]) -> SchemaMismatch:
    return SchemaMismatch(f"That does not fit the schema. {'; '.join(problems[:10])}.")
