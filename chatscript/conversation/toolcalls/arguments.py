"""Converting the JSON text of a tool call to the arguments of the tool's function."""

from typing import Any

from chatscript.conversation.toolcalls.signature import EMPTY
from chatscript.conversation.toolcalls.tool import Tool
from chatscript.core.messages import Json
from chatscript.core.schemas import SchemaMismatch, decode_model_json

_SCALAR_TYPES = (str, int, float, bool)


def parse_arguments(text: str) -> Json:
    """Parse a call's arguments from the JSON `text`, or raise `SchemaMismatch`."""
    try:
        arguments = decode_model_json(text, strict=False)  # models write line breaks inside strings
    except ValueError as error:
        raise SchemaMismatch(f"The arguments are not valid JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise SchemaMismatch("The arguments must be one JSON object.")
    return arguments


def bind_arguments(tool: Tool, arguments: Json) -> tuple[list[Any], Json]:
    """Validate `arguments`, and return the positional and keyword arguments for the function of `tool`."""
    if tool.parameters or _needs_validation(tool, arguments):
        from chatscript.conversation.toolcalls.validation import validate_arguments

        arguments = validate_arguments(tool, arguments)
    if tool.parameters:
        return [], arguments
    keywords = dict(arguments)
    positional = [parameter for parameter in tool.inputs if parameter.kind is parameter.POSITIONAL_ONLY]
    return [keywords.pop(parameter.name, parameter.default) for parameter in positional], keywords


def _needs_validation(tool: Tool, arguments: Json) -> bool:
    """Return False if each argument has exactly its scalar type, or no hint. Validation imports pydantic."""
    matched_count = 0
    for parameter in tool.inputs:
        hint, default, is_given = parameter.annotation, parameter.default, parameter.name in arguments
        # Any other default may be a pydantic Field, with constraints or a default of its own.
        if not (default is EMPTY or default is None or type(default) in _SCALAR_TYPES):
            return True
        if hint not in (*_SCALAR_TYPES, Any) or (default is EMPTY and not is_given):
            return True
        matched_count += is_given and hint in (Any, type(arguments[parameter.name]))
    return matched_count < len(arguments)
