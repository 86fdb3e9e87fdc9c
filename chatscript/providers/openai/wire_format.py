"""Code shared by the Chat Completions and Responses wire formats."""

import json
from collections.abc import Callable, Iterable, Sequence, Sized
from typing import Any, Protocol

from chatscript.core.messages import Call, Json, Message, Take, Usage
from chatscript.core.request import OnText, Request
from chatscript.core.text import replace_surrogates
from chatscript.errors import ModelError
from chatscript.providers.reasoning import ThinkTagSplitter

MAX_CALLS = 1000  # in one reply


class Format(Protocol):
    """A wire format for replies. The modules `chat` and `responses` implement it."""

    PATH: str
    MESSAGES_FIELD: str  # the field of the request body that holds the messages

    def encode_message(self, message: Message, native: Json | None) -> list[Json]:
        """Return the request items for `message`. `native` is None unless the same server produced it."""

    def build_parameters(self, request: Request, stream: bool) -> Json:
        """Return the request body without the model and the messages."""

    def assemble_stream(self, events: Iterable[Json], relay: ReplyRelay) -> Json:
        """Pass the text of `events` to `relay`, and return the equivalent non-streaming response body."""

    def parse_response(self, body: Json) -> Take:
        """Return the take in the response `body`."""


class ServerError(Exception):
    """An error in a body or a stream that came with HTTP 200."""

    def __init__(self, body: object) -> None:
        self.body = body


class TextRelay:
    """Passes chunks to `on_text` without lone surrogates, so that they concatenate to the reply."""

    def __init__(self, on_text: OnText) -> None:
        self._on_text = on_text
        self._chunks: list[str] = []
        self._high_surrogate = ""  # buffered until the low surrogate arrives

    @property
    def text(self) -> str:
        return "".join(self._chunks)

    def __call__(self, chunk: str) -> None:
        if self._high_surrogate:
            chunk, self._high_surrogate = join_chunks([self._high_surrogate, chunk]), ""
        if "\ud800" <= chunk[-1:] <= "\udbff":
            chunk, self._high_surrogate = chunk[:-1], chunk[-1]
        if chunk := replace_surrogates(chunk):
            self._chunks.append(chunk)
            self._on_text(chunk)

    def flush(self, full_text: str) -> None:
        """Relay the rest of `full_text`, which is all of it if the server did not stream."""
        if full_text.startswith(relayed_text := self.text) and (remainder := full_text[len(relayed_text) :]):
            self._on_text(remainder)


class ReplyRelay:
    """Routes a stream's chunks: the answer to `on_text`, and the reasoning to `on_reasoning`."""

    def __init__(self, on_text: OnText, on_reasoning: OnText, expects_open_block: bool) -> None:
        self.answer = TextRelay(on_text)
        self._reasoning = TextRelay(on_reasoning)
        self._splitter = ThinkTagSplitter(expects_open_block)

    def add_content(self, chunk: str) -> None:
        reasoning, answer = self._splitter.feed(chunk)
        self._reasoning(reasoning)
        self.answer(answer)

    def add_reasoning(self, chunk: str) -> None:
        """Relay a chunk of a reasoning field. Its server parses the tags, so content needs no buffering."""
        self._splitter.expects_open_block = False
        self._reasoning(chunk)


def append_reasoning(take: Take, reasoning: str) -> Take:
    """Return `take` with `reasoning` appended to `native["reasoning"]`."""
    combined = replace_surrogates(f"{take.reasoning}\n\n{reasoning.strip()}".strip())
    return take._replace(native={**(take.native or {}), "reasoning": combined}) if combined else take


def get_part_texts(parts: object, field: str = "text") -> list[str]:
    """Return each part's `field`. Malformed parts are skipped, since reasoning must not fail a reply."""
    values = (part.get(field) for part in parts if isinstance(part, dict)) if isinstance(parts, list) else ()
    return [value for value in values if isinstance(value, str)]


def encode_tool_choice(request: Request, encode_name: Callable[[str], Json]) -> str | Json:
    """Return the `tool_choice` to send. A forced call ends after a tool result, or it would loop forever."""
    choice: str | Json = request.settings.keyed_settings["tool_choice"]
    if request.messages[-1].role == "tool" and not (
        isinstance(choice, dict) and "allowed" in choice.get("type", "")
    ):
        return "none" if choice == "none" else "auto"
    return (
        choice if isinstance(choice, dict) or choice in ("auto", "none", "required") else encode_name(choice)
    )


def create_stream_error(text: str) -> ModelError:
    """Return the error for a stream that ended early, after the partial `text`."""
    return ModelError("The server's stream ended before the reply was complete. Run again to retry.", text)


def check_call_limit(calls: Sized) -> None:
    """Raise `ServerError` if `calls` cannot take another call."""
    if len(calls) >= MAX_CALLS:
        raise ServerError(f"the reply has more than {MAX_CALLS:,} tool calls")


def parse_call(name: object, arguments: object, call_id: object, previous_calls: Sequence[Call]) -> Call:
    """Return a normalised tool call, with an id that none of `previous_calls` has."""
    check_call_limit(previous_calls)
    if not isinstance(arguments, str):
        arguments = json.dumps({} if arguments is None else arguments, ensure_ascii=False)
    if not call_id or any(call.id == str(call_id) for call in previous_calls):
        from secrets import token_hex

        call_id = f"call_{token_hex(8)}"
    return Call(str(name or ""), replace_surrogates(arguments.strip()) or "{}", str(call_id))


def parse_usage(usage: Any, input_field: str, output_field: str) -> Usage | None:
    """Return the token counts in `usage`, or None if they are invalid, which must not fail the reply."""
    input_tokens, output_tokens = _get_token_count(usage, input_field), _get_token_count(usage, output_field)
    if input_tokens is None or output_tokens is None:
        return None
    cached = _get_token_count(usage.get(f"{input_field}_details"), "cached_tokens")
    reasoning = _get_token_count(usage.get(f"{output_field}_details"), "reasoning_tokens")
    # Gemini bills thinking as output, but counts it only in total_tokens.
    unlisted_tokens = max(0, (_get_token_count(usage, "total_tokens") or 0) - input_tokens - output_tokens)
    return Usage(input_tokens, output_tokens + unlisted_tokens, cached or 0, reasoning or unlisted_tokens)


def _get_token_count(counts: object, name: str) -> int | None:
    count: Any = counts.get(name) if isinstance(counts, dict) else None
    return int(count) if type(count) in (int, float) and 0 <= count < 1e12 else None


def join_chunks(chunks: Iterable[str]) -> str:
    """Concatenate `chunks`, and recombine surrogate pairs that were split between them."""
    return "".join(chunks).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
