"""`complete`: text that follows a prompt, with no conversation."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack

from chatscript.core.finish_reason import get_incomplete_reason
from chatscript.core.messages import Take
from chatscript.core.templates import render_template
from chatscript.core.text import replace_surrogates
from chatscript.endpoints.call import CallOptions, EndpointCall
from chatscript.errors import ChatscriptWarning, ConfigError, ModelError
from chatscript.replay.operation import Operation

# A continuation may have no natural end, and servers' default limits range from 16 tokens to unlimited.
DEFAULT_MAX_TOKENS = 256


class CompleteOptions(CallOptions, total=False):
    """The keyword arguments of `complete`."""

    api: Literal["responses", "chat"] | None
    temperature: float | None
    top_p: float | None
    max_tokens: int | None
    reasoning_effort: str | None
    stop: str | Sequence[str] | None
    seed: int | None
    presence_penalty: float | None
    frequency_penalty: float | None
    extra: Mapping[str, Any] | None


def complete(prompt: str, **options: Unpack[CompleteOptions]) -> str:
    """Return the text that follows `prompt`, from `/completions` if it exists, or else as a chat reply."""
    prompt = render_template(prompt)
    if not isinstance(prompt, str) or not prompt:
        raise ConfigError("There is nothing to complete. Give some text as the prompt.")
    call = EndpointCall("complete", prompt, options, CompleteOptions)

    def request_take(operation: Operation) -> Take:
        from chatscript.providers.openai.completions import continue_text

        return continue_text(call.settings, prompt, DEFAULT_MAX_TOKENS, operation)

    take = call.resolve_take(request_take)
    if take.finish == "default_length":
        message = (
            f"{call.label} stopped at the default of {DEFAULT_MAX_TOKENS} tokens. Set max_tokens to choose."
        )
        warnings.warn(message, ChatscriptWarning, stacklevel=2)
    elif problem := get_incomplete_reason(take, call.settings.max_output_tokens):
        raise ModelError(f"{call.reference}: {problem}", take.text)
    return replace_surrogates(take.text)
