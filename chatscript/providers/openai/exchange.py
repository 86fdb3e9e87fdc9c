"""One request for a reply, in either of OpenAI's wire formats."""

import json
import re
import threading
from collections.abc import Iterator
from functools import cached_property
from hashlib import sha256

import httpx2
import openai

from chatscript.core import events, tokens
from chatscript.core.cancellation import raise_if_cancelled
from chatscript.core.credentials import is_local_model
from chatscript.core.messages import Json, Take
from chatscript.core.request import OnText, Request
from chatscript.core.run import emit, get_run
from chatscript.core.settings import Settings
from chatscript.core.text import replace_surrogates
from chatscript.providers import prices
from chatscript.providers.failures import Failure
from chatscript.providers.openai.client import OpenAIClient
from chatscript.providers.openai.errors import CONNECTION_ERRORS
from chatscript.providers.openai.truncation import is_truncated
from chatscript.providers.openai.wire_format import (
    Format,
    ReplyRelay,
    ServerError,
    append_reasoning,
    create_stream_error,
)
from chatscript.providers.rate_limit import get_rate_limiter
from chatscript.providers.reasoning import OPENING_TAG, split_reasoning
from chatscript.providers.tool_specs import encode_tool

_TOKEN_LIMIT_NAMES = ("max_tokens", "max_completion_tokens")
# Matches an error about a parameter's name. An error about its value must not remove the token limit.
_UNSUPPORTED_PARAMETER = re.compile(
    r"unsupported.param|not support|unknown|unrecogni|unexpected|not (permitted|allowed)|forbidden"
    r"|both|same time|simultaneous|exclusive",
    re.IGNORECASE,
)
_EVENT_STREAM = re.compile(rb"\s*(data|event|id|retry)?:")
# Models whose chat template is known to write the opening <think> tag.
_OPEN_BLOCK_MODEL = re.compile(r"deepseek-r1|r1-distill|qwq|thinking", re.IGNORECASE)

# Each (server, model) that has sent a closing </think> tag with no opening tag.
_open_block_models: set[tuple[str, str]] = set()
# For each (server, model), the automatically added parameters that it has rejected.
_rejected_parameters: dict[tuple[str, str], set[str]] = {}


class ReplyExchange:
    """One request for a reply in `wire_format`, and the parsing of its response."""

    def __init__(self, wire_format: Format, request: Request, stream: bool = False) -> None:
        self._wire_format, self._settings = wire_format, request.settings
        self._request = request = request._replace(tools=[encode_tool(spec) for spec in request.tools])
        self._server_and_model = (self._settings.server.public_url, self._settings.model)
        self._origin = _compute_origin(self._settings)
        self._sends_native_items = True
        parameters = wire_format.build_parameters(request, stream=stream)
        for name, value in self._settings.keyed_settings.get("extra", {}).items():
            is_merged = isinstance(parameters.get(name), dict) and isinstance(value, dict)
            parameters[name] = parameters[name] | value if is_merged else value
        self._parameters = parameters | {"model": self._settings.model} | ({"stream": True} if stream else {})
        self._sent_parameters: Json = {}  # a snapshot, since other threads change `_rejected_parameters`

    @cached_property
    def body(self) -> bytes:
        """The request as JSON, without the parameters that the server is known to refuse."""
        rejected_names = _rejected_parameters.get(self._server_and_model, ())
        self._sent_parameters = {
            name: value for name, value in self._parameters.items() if name not in rejected_names
        }
        wire_format = self._wire_format
        messages = _encode_messages(
            self._request, wire_format, self._origin if self._sends_native_items else wire_format.PATH
        )
        return b'{"%b":[%b],%b' % (
            wire_format.MESSAGES_FIELD.encode(),
            messages,
            json.dumps(self._sent_parameters)[1:].encode(),
        )

    def adapt(self, failure: Failure) -> bool:
        """Omit an optional parameter or the native items if `failure` rejects them. Return whether it did."""
        if failure.status not in (400, 422):
            return False
        if self._sends_native_items and "encrypted" in f"{failure.code} {failure.message}":
            self._sends_native_items = False
        elif name := _find_rejected_parameter(self._sent_parameters, failure):
            _rejected_parameters.setdefault(self._server_and_model, set()).add(name)
        else:
            return False
        vars(self).pop("body", None)
        return True

    def parse_response(self, response: Json) -> Take:
        """Return the take in a complete `response`, with its reasoning split off and its cost."""
        if response.get("error"):
            raise ServerError(response["error"])
        settings, take = self._settings, self._wire_format.parse_response(response)
        if take.native and take.native.keys() != {"reasoning"}:
            take = take._replace(native={"from": self._origin, **take.native})
        reasoning, answer = split_reasoning(take.text)
        if reasoning and not take.text.lstrip().startswith(OPENING_TAG):
            _open_block_models.add(self._server_and_model)
        return append_reasoning(take, reasoning)._replace(
            text=replace_surrogates(answer),
            model=settings.model
            if is_local_model(settings.model)
            else str(response.get("model") or settings.model),
            cost=prices.compute_cost(settings, take.usage, response),
        )

    def request_reply(self, on_text: OnText | None) -> Take:
        """Send the request, with retries, and return the complete reply."""
        _ = self.body  # attachments are read now, before the budget counts the request
        is_limited = get_run().config.get_limit("tpm") or get_run().budget.get_max_cost()
        token_estimate = _estimate_tokens(self._request) if is_limited else 0
        take = OpenAIClient(self._settings).send_request(
            lambda sdk: self._send_once(sdk, on_text), self.adapt, token_estimate
        )
        if token_estimate and take.usage:
            get_rate_limiter(self._settings).adjust_tokens(
                take.usage.input_tokens + take.usage.output_tokens - token_estimate
            )
        return take

    def _send_once(self, sdk: openai.OpenAI, on_text: OnText | None) -> Take:
        """Make one attempt. Each has its own relay, since a broken stream may end inside a <think> block."""
        settings, wire_format = self._settings, self._wire_format
        url = f"{sdk.base_url}{wire_format.PATH[1:]}"  # the SDK's URL joining takes a sixth of its time
        response = sdk.post(url, cast_to=httpx2.Response, content=self.body, stream=True)
        has_open_block = self._server_and_model in _open_block_models or _OPEN_BLOCK_MODEL.search(
            settings.model
        )
        relay = ReplyRelay(on_text or _discard_chunk, _emit_reasoning, bool(has_open_block))
        try:
            content_type = response.headers.get("content-type", "")
            is_streaming = on_text and "json" not in content_type
            # Some servers stream every reply, and not all of them declare it.
            if is_streaming or "event-stream" in content_type or _EVENT_STREAM.match(response.read()):
                body = wire_format.assemble_stream(_iter_events(sdk, response), relay)
            else:
                body = json.loads(response.read())
        except CONNECTION_ERRORS:
            if relay.answer.text:  # a retry would stream the start of the reply again
                raise create_stream_error(relay.answer.text) from None
            raise
        finally:
            response.close()
        take = self.parse_response(body)
        may_be_truncated = settings.api == "responses" and take.finish == "stop" and not settings.is_openai
        if (
            may_be_truncated
            and take.usage
            and is_truncated(body, take.usage, settings.max_output_tokens, sdk)
        ):
            take = take._replace(finish="length")
        if take.finish != "refusal":
            relay.answer.flush(take.text)
        return take


def _discard_chunk(chunk: str) -> None:
    pass


def _emit_reasoning(chunk: str) -> None:
    if get_run().displays_chunks and threading.current_thread() is threading.main_thread():
        emit(events.ReasoningChunk(chunk))


def _estimate_tokens(request: Request) -> int:
    return sum(map(tokens.estimate_message_tokens, request.messages)) + (
        request.settings.max_output_tokens or 0
    )


def _compute_origin(settings: Settings) -> str:
    """Return a hash that identifies the API and server, since no other accepts its reasoning items."""
    server = (
        "local"
        if is_local_model(settings.model)
        else settings.keyed_settings.get("provider") or settings.server.public_url
    )
    return sha256(f"{settings.api} {server}".encode()).hexdigest()[:8]


def _find_rejected_parameter(sent_parameters: Json, failure: Failure) -> str | None:
    """Return the parameter that `failure` rejects, if the request is equivalent without it."""
    error_text = f"{failure.param} {failure.code} {failure.message}"
    has_both_limits = all(name in sent_parameters for name in _TOKEN_LIMIT_NAMES)
    limit_names = _TOKEN_LIMIT_NAMES if has_both_limits and _UNSUPPORTED_PARAMETER.search(error_text) else ()
    optional_names = ["stream_options", *limit_names]
    # "max_tokens is not supported, use max_completion_tokens" names the rejected one first.
    mentioned_names = [name for name in optional_names if name in sent_parameters and name in error_text]
    return min(mentioned_names, key=error_text.index, default=None)


def _encode_messages(request: Request, wire_format: Format, origin: str) -> bytes:
    """Return the messages as comma-separated JSON, reusing the encodings from the previous request."""
    old_cache, new_cache = request.encoding_cache.copy(), {}
    parts = []
    for message in request.messages:
        key = (id(message), origin)
        if (cache_entry := old_cache.get(key)) is None:
            native = message.native if message.native and message.native.get("from") == origin else None
            cache_entry = (message, json.dumps(wire_format.encode_message(message, native))[1:-1].encode())
        new_cache[key] = cache_entry
        parts.append(cache_entry[1])
    request.encoding_cache.clear()
    request.encoding_cache.update(new_cache)
    return b",".join(parts)


def _iter_events(sdk: openai.OpenAI, response: httpx2.Response) -> Iterator[Json]:
    for event in openai.Stream(cast_to=object, response=response, client=sdk):
        raise_if_cancelled()
        if isinstance(event, dict):
            yield event
