"""The keyword options of a conversation and of a turn, and their validation."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from chatscript.core.messages import Json, to_canonical_json
from chatscript.errors import ConfigError, reject_unknown_keywords


class Options(TypedDict, total=False):
    """The keyword options. None, like an omitted keyword, means that nothing is sent for it."""

    model: str | None
    base_url: str | None
    api_key: str | None
    api: Literal["responses", "chat"] | None
    provider: str | None
    timeout: float | None
    temperature: float | None
    top_p: float | None
    max_tokens: int | None
    reasoning_effort: str | None
    verbosity: str | None
    stop: str | Sequence[str] | None
    seed: int | None
    presence_penalty: float | None
    frequency_penalty: float | None
    tools: Iterable[object] | None
    memory: Iterable[object] | None
    react: bool | str | None
    max_steps: int | None
    tool_choice: str | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    extra: Mapping[str, Any] | None


_EXPECTED_TYPES: dict[str, tuple[type | tuple[type, ...], str]] = {
    **dict.fromkeys(("model", "base_url", "api_key", "api", "provider"), (str, "text")),
    **dict.fromkeys(("reasoning_effort", "verbosity"), (str, "text")),
    **dict.fromkeys(("timeout", "temperature", "top_p"), ((int, float), "a number")),
    **dict.fromkeys(("presence_penalty", "frequency_penalty"), ((int, float), "a number")),
    **dict.fromkeys(("max_tokens", "seed", "max_steps"), (int, "a whole number")),
    "stop": ((str, list), "text or a list of texts"),
    "tool_choice": ((str, dict), "text or a dict"),
    "parallel_tool_calls": (bool, "True or False"),
    "react": ((bool, str), "True or a prompt"),
    "extra": (dict, "a dict"),
}
_RESERVED_EXTRA_HINTS = {
    "model": "pass model= instead",
    "messages": "they come from the conversation",
    "input": "it comes from the conversation",
    "tools": "pass tools= instead",
    "stream": "call stream() instead",
    "n": "call samples() instead",
    "previous_response_id": "the whole history is sent each time",
    "conversation": "the whole history is sent each time",
    # These are arguments of the OpenAI client, not fields of a request body.
    "api_key": "pass api_key= instead",
    "extra_headers": "set OPENAI_CUSTOM_HEADERS instead",
    "extra_query": "put the query in base_url instead",
    "extra_body": "put its fields directly in extra",
}


def validate_options(options: Mapping[str, object], caller: str) -> Json:
    """Validate `options`, the keywords of `caller`, and return them in canonical form."""
    reject_unknown_keywords(
        options, Options.__annotations__, caller, " Other request parameters go in extra={...}."
    )
    result = {name: _convert_option(name, value) for name, value in options.items()}
    for name, value in result.items():
        expected_type, description = _EXPECTED_TYPES.get(name, (object, ""))
        is_bool_for_number = isinstance(value, bool) and expected_type in (int, (int, float))
        if value is not None and (is_bool_for_number or not isinstance(value, expected_type)):
            raise ConfigError(f"{name} must be {description}, not {type(value).__name__}.")
    for name in ("timeout", "max_steps"):
        if (value := result.get(name)) is not None and value <= 0:
            raise ConfigError(f"{name} must be more than 0, not {value}.")
    for name in result.get("extra") or ():
        if name in _RESERVED_EXTRA_HINTS:
            raise ConfigError(f"extra cannot set {name!r}: {_RESERVED_EXTRA_HINTS[name]}.")
    return result


def _convert_option(name: str, value: object) -> Any:
    if name == "tools" and value is not None:
        from chatscript.conversation.toolcalls.toolbox import Toolbox

        return Toolbox(value)
    if name == "memory" and value is not None:
        from chatscript.memory.protocol import Memories

        return Memories(value)
    return to_canonical_json(value, name)
