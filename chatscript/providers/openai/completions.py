"""Text completion. OpenAI has retired `/completions`, but most other servers support it."""

import httpx2

from chatscript.core import events, tokens
from chatscript.core.credentials import is_local_model
from chatscript.core.finish_reason import get_incomplete_reason
from chatscript.core.messages import Message, Take
from chatscript.core.request import Request
from chatscript.core.run import emit
from chatscript.core.settings import Settings
from chatscript.core.text import replace_surrogates
from chatscript.errors import ModelError
from chatscript.providers import prices
from chatscript.providers.generation import generate_reply
from chatscript.providers.openai import chat
from chatscript.providers.openai.http_requests import UNSUPPORTED_STATUSES, parse_json_response, post_request
from chatscript.replay.operation import Operation

_unsupported_models: set[tuple[str, str]] = set()  # each (server, model) that has no such endpoint


def continue_text(settings: Settings, prompt: str, default_max_tokens: int, operation: Operation) -> Take:
    """Return a continuation of `prompt` from `/completions`, or as a chat reply if that is unsupported."""
    server, model, message = settings.server.public_url, settings.model, Message("user", prompt)
    if not settings.is_openai and settings.api == "chat" and (server, model) not in _unsupported_models:
        try:
            return _request_completion(settings, message, default_max_tokens)
        except ModelError as error:
            if error.status not in UNSUPPORTED_STATUSES:
                raise
        _unsupported_models.add((server, model))
        emit(events.Notice(f"{server} has no /completions for {model}, so it is asked as a chat"))
    return generate_reply(Request(settings, [message], {}), None, operation)


def _request_completion(settings: Settings, message: Message, default_max_tokens: int) -> Take:
    max_tokens = settings.max_output_tokens or default_max_tokens
    body = {"max_tokens": max_tokens, **settings.parameters, **settings.keyed_settings.get("extra", {})}
    body |= {"model": settings.model, "prompt": message.content}

    def parse_response(response: httpx2.Response) -> Take:
        data = parse_json_response(response)
        choices = [choice | {"message": {"content": choice["text"]}} for choice in data["choices"]]
        take = chat.parse_response(data | {"choices": choices})
        hit_default = (
            take.finish == "length"
            and not settings.max_output_tokens
            and not get_incomplete_reason(take, max_tokens)
        )
        return take._replace(
            text=replace_surrogates(take.text),
            finish="default_length" if hit_default else take.finish,
            model=settings.model
            if is_local_model(settings.model)
            else str(data.get("model") or settings.model),
            cost=prices.compute_cost(settings, take.usage, data),
        )

    return post_request(
        settings,
        "/completions",
        body,
        parse_response,
        token_estimate=tokens.estimate_message_tokens(message) + max_tokens,
    )
