"""The Chat Completions wire format, as OpenAI and compatible servers implement it."""

import json
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from chatscript.core.credentials import is_local_model
from chatscript.core.messages import Call, Json, Message, Take
from chatscript.core.request import OnText, Request
from chatscript.providers.openai.content_parts import encode_content
from chatscript.providers.openai.errors import CONNECTION_ERRORS
from chatscript.providers.openai.exchange import ReplyExchange
from chatscript.providers.openai.strict_schema import build_schema_format
from chatscript.providers.openai.wire_format import (
    ReplyRelay,
    ServerError,
    append_reasoning,
    check_call_limit,
    create_stream_error,
    encode_tool_choice,
    get_part_texts,
    join_chunks,
    parse_call,
    parse_usage,
)

PATH = "/chat/completions"
MESSAGES_FIELD = "messages"
_ECHOED_FIELDS = ("reasoning_content", "reasoning_details", "extra_content")
_STOP_REASONS = {"tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence", "tool_use"}


def generate_reply(request: Request, on_text: OnText | None) -> Take:
    """Return the complete reply to `request`. This makes the module a `Provider`."""
    return ReplyExchange(sys.modules[__name__], request, stream=bool(on_text)).request_reply(on_text)


def encode_message(message: Message, native: Json | None) -> list[Json]:
    """Return `message` as a list of one chat message, with the fields of `native` that are echoed."""
    content = encode_content(message, "text", _encode_media)
    item: Json = {"role": message.role, "content": content, **_get_echoed_fields(native, "message")}
    if message.answers:
        item["tool_call_id"] = message.answers.id
    if message.calls:
        extras = (native or {}).get("calls")
        item["tool_calls"] = [
            {
                "id": call_id,
                "type": "function",
                "function": {"name": name, "arguments": arguments},
                **_get_echoed_fields(extras, call_id),
            }
            for name, arguments, call_id in message.calls
        ]
        if not message.content:
            del item["content"]
    return [item]


def _get_echoed_fields(native: object, section: str) -> Json:
    """Return the allowed fields of `native[section]`, so that a transcript cannot send hidden content."""
    fields = native.get(section) if isinstance(native, dict) else None
    return (
        {name: fields[name] for name in fields if name in _ECHOED_FIELDS} if isinstance(fields, dict) else {}
    )


def _encode_media(mime_type: str, data: str) -> Json:
    url = f"data:{mime_type};base64,{data}"
    if mime_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    if mime_type.startswith("audio/"):
        audio = {"data": data, "format": "wav" if mime_type == "audio/wav" else "mp3"}
        return {"type": "input_audio", "input_audio": audio}
    return {"type": "file", "file": {"filename": "attachment.pdf", "file_data": url}}


def build_parameters(request: Request, stream: bool) -> Json:
    """Return the request body without the model and the messages."""
    body = request.settings.parameters
    if request.tools:
        body["tools"] = [
            tool if "type" in tool else {"type": "function", "function": tool} for tool in request.tools
        ]
        # A small model would repeat its call until the context is full.
        if is_local_model(request.settings.model):
            body.setdefault("parallel_tool_calls", False)
    if "tool_choice" in body:
        body["tool_choice"] = encode_tool_choice(
            request, lambda name: {"type": "function", "function": {"name": name}}
        )
    if "max_tokens" in body:
        # Most servers ignore the name that they do not know. If one rejects it, it is dropped on a retry.
        body["max_completion_tokens"] = body["max_tokens"]
        if request.settings.is_openai:
            del body["max_tokens"]
    if request.schema:
        body["response_format"] = {"type": "json_schema", "json_schema": build_schema_format(request.schema)}
    if stream:
        body["stream_options"] = {"include_usage": True}
    return body


def assemble_stream(events: Iterable[Json], relay: ReplyRelay) -> Json:
    """Pass the text of `events` to `relay`, and return the equivalent non-streaming response body."""
    body: Json = {}
    message: Json = {}
    texts: dict[str, list[str]] = {"content": [], "refusal": [], "reasoning_content": []}
    reasoning_chunks: list[str] = []
    calls: list[Json] = []
    finish_reason = None
    for event in _suppress_errors_after_finish(events):
        body |= {name: event[name] for name in ("model", "usage") if event.get(name)}
        for choice in event.get("choices") or ():
            if choice.get("error"):
                raise ServerError(choice["error"])
            delta = choice.get("delta") or {}
            if reasoning := _get_reasoning(delta):
                reasoning_chunks.append(reasoning)
                relay.add_reasoning(reasoning)
            for name, chunks in texts.items():
                if chunk := _extract_text(delta.get(name)):
                    chunks.append(chunk)
                    if name == "content":
                        relay.add_content(chunk)
            for call_delta in delta.get("tool_calls") or ():
                _merge_call_delta(calls, call_delta)
            if delta.get("reasoning_details"):
                message.setdefault("reasoning_details", []).extend(delta["reasoning_details"])
            if delta.get("extra_content"):
                message["extra_content"] = delta["extra_content"]
            finish_reason = choice.get("finish_reason") or finish_reason
    if not finish_reason:
        raise create_stream_error(join_chunks(texts["content"]))
    for call in calls:
        call["function"]["arguments"] = join_chunks(call["function"]["arguments"])
    message |= {name: join_chunks(chunks) for name, chunks in texts.items()} | {"tool_calls": calls}
    message["reasoning"] = join_chunks(reasoning_chunks)
    return body | {"choices": [{"message": message, "finish_reason": finish_reason}]}


def _suppress_errors_after_finish(events: Iterable[Json]) -> Iterator[Json]:
    """Yield `events`. Once every choice has its `finish_reason`, a broken stream loses only the usage."""
    is_finished_by_index: dict[object, bool] = {}
    try:
        for event in events:
            for choice in event.get("choices") or ():
                delta = choice.get("delta") or {}
                if choice.get("finish_reason") or delta.get("content") or delta.get("tool_calls"):
                    is_finished_by_index[choice.get("index")] = bool(choice.get("finish_reason"))
            yield event
    except (*CONNECTION_ERRORS, json.JSONDecodeError):
        if not is_finished_by_index or not all(is_finished_by_index.values()):
            raise


def _merge_call_delta(calls: list[Json], call_delta: Json) -> None:
    """Merge `call_delta` into `calls`. Indexes may be 0 or missing, so a new id or name starts a call too."""
    function = call_delta.get("function") or {}
    call = next((c for c in reversed(calls) if c.get("index") == call_delta.get("index")), None)
    if call is not None and call_delta.get("id"):
        call = call if call.get("id") in (None, call_delta["id"]) else None
    elif call is not None and function.get("name") and call["function"]["arguments"][-1].endswith("}"):
        call = None
    if call is None:
        check_call_limit(calls)
        calls.append(call := {"function": {"name": "", "arguments": [""]}})
    call |= {
        name: value for name, value in call_delta.items() if name != "function" and value not in (None, "")
    }
    call["function"]["name"] = function.get("name") or call["function"]["name"]
    if isinstance(arguments := function.get("arguments"), dict):
        call["function"]["arguments"] = [json.dumps(arguments, ensure_ascii=False)]
    elif arguments:
        call["function"]["arguments"].append(arguments)


def parse_response(body: Json) -> Take:
    """Return the take in the response `body`, or raise `ServerError`."""
    if not body.get("choices"):
        raise ServerError("the reply has no choices")
    # Some gateways send the text in the first choice, and the tool calls in further choices.
    choices = body["choices"][:1]
    choices += [choice for choice in body["choices"][1:] if (choice.get("message") or {}).get("tool_calls")]
    message, finish_reason = choices[0]["message"], "stop"
    for choice in choices:
        reason = str(choice.get("finish_reason") or "stop").lower()
        if choice.get("error") or reason in ("error", "abort"):
            raise ServerError(choice.get("error") or f"the reply ended with {reason!r}")
        if reason != "stop" and reason not in _STOP_REASONS:
            finish_reason = reason

    calls: list[Call] = []
    extras = {}
    for item in (item for choice in choices for item in choice["message"].get("tool_calls") or ()):
        function = item["function"]
        calls.append(parse_call(function.get("name"), function.get("arguments"), item.get("id"), calls))
        if item.get("extra_content"):
            extras[calls[-1].id] = {"extra_content": item["extra_content"]}
    # Servers expect `reasoning_content` back only within a tool loop.
    echoed_fields = {name: message[name] for name in _ECHOED_FIELDS[0 if calls else 1 :] if message.get(name)}
    native = {name: value for name, value in (("message", echoed_fields), ("calls", extras)) if value}

    text = _extract_text(message.get("content"))
    if refusal := _extract_text(message.get("refusal")):
        text, finish_reason = text + refusal, "refusal"
    usage = parse_usage(body.get("usage"), "prompt_tokens", "completion_tokens")
    take = Take(text, tuple(calls), finish_reason, usage=usage, native=native or None)
    return append_reasoning(take, _get_reasoning(message))


def _get_reasoning(message: Json) -> str:
    """Return the reasoning of a message or a delta. A server may repeat it in several fields."""
    for name in ("reasoning", "reasoning_content"):
        if isinstance(reasoning := message.get(name), str) and reasoning:
            return reasoning
    details = message.get("reasoning_details")
    return "".join(get_part_texts(details) or get_part_texts(details, "summary"))


def _extract_text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content or () if part.get("type") == "text")
