"""Detecting truncated replies that a server's Responses endpoint reports as `completed`.

llama.cpp and `transformers serve` report no other status, so only the usage shows the truncation.
"""

import httpx2
import openai

from chatscript.core.messages import Json, Usage

_TRANSFORMERS_MAX_TOKENS = 1024  # the default output limit of `transformers serve`
_CONTEXT_STEP = 256  # llama.cpp rounds its context up to a multiple of this


def is_truncated(body: Json, usage: Usage, max_tokens: int | None, sdk: openai.OpenAI) -> bool:
    """Return whether `usage` shows that the response `body` reached an output or context limit."""
    if usage.output_tokens == max_tokens:
        return True
    if "incomplete_details" in body:  # this server reports truncation itself
        return False
    if max_tokens is None and usage.output_tokens == _TRANSFORMERS_MAX_TOKENS:
        return True
    total_tokens = usage.input_tokens + usage.output_tokens
    may_fill_context = total_tokens > 0 and total_tokens % _CONTEXT_STEP == 0
    return may_fill_context and total_tokens == _fetch_context_size(sdk, body.get("model"))


def _fetch_context_size(sdk: openai.OpenAI, model: object) -> object:
    """Return the context size of `model`, or None on any failure, which must not discard the reply."""
    try:
        models = sdk.get("/models", cast_to=httpx2.Response, options={"timeout": 10}).json()["data"]
        return {entry["id"]: entry for entry in models}[model]["meta"]["n_ctx"]
    except openai.APIError, ValueError, LookupError, TypeError:
        return None
