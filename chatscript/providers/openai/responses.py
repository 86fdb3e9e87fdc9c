"""The Responses wire format, used statelessly: nothing is stored there, and the whole history is sent."""

import sys
from collections.abc import Iterable

from chatscript.core.messages import Call, Json, Message, Take
from chatscript.core.request import OnText, Request
from chatscript.errors import ConfigError
from chatscript.providers.openai.content_parts import encode_content
from chatscript.providers.openai.exchange import ReplyExchange
from chatscript.providers.openai.strict_schema import build_schema_format
from chatscript.providers.openai.wire_format import (
    ReplyRelay,
    ServerError,
    append_reasoning,
    create_stream_error,
    encode_tool_choice,
    get_part_texts,
    join_chunks,
    parse_call,
    parse_usage,
)

PATH = "/responses"
MESSAGES_FIELD = "input"
_CHAT_ONLY = ("stop", "seed", "presence_penalty", "frequency_penalty")


def generate_reply(request: Request, on_text: OnText | None) -> Take:
    """Return the complete reply to `request`. This makes the module a `Provider`."""
    return ReplyExchange(sys.modules[__name__], request, stream=bool(on_text)).request_reply(on_text)


def encode_message(message: Message, native: Json | None) -> list[Json]:
    """Return the input items for `message`, rebuilt from the output items in `native` if it has any."""
    if message.answers:
        return [{"type": "function_call_output", "call_id": message.answers.id, "output": message.content}]
    calls = [
        {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
        for name, arguments, call_id in message.calls
    ]
    if not native or "items" not in native:
        item: Json = {"role": message.role, "content": encode_content(message, "input_text", _encode_media)}
        if message.role == "assistant":
            item["type"] = "message"  # optional at OpenAI, but not in llama.cpp
        return [item, *calls] if message.content or not calls else calls
    items = []
    for item in native["items"]:  # restore the fields that `_strip_item` removed
        if item["type"] == "function_call":
            item = item | calls.pop(0)
        elif item["type"] == "message" and "content" not in item:
            part = {"type": "output_text", "text": message.content, "annotations": []}
            item = item | {"role": "assistant", "status": "completed", "content": [part]}
        items.append(item)
    return items


def _encode_media(mime_type: str, data: str) -> Json:
    url = f"data:{mime_type};base64,{data}"
    if mime_type.startswith("image/"):
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    if mime_type.startswith("audio/"):
        raise ConfigError("The Responses API takes no audio. Pass api='chat' and a model that listens.")
    return {"type": "input_file", "filename": "attachment.pdf", "file_data": url}


def build_parameters(request: Request, stream: bool) -> Json:
    """Return the request body without the model and the messages."""
    body = request.settings.parameters
    if request.tools:
        body["tools"] = [
            spec if "type" in spec else {"type": "function", **spec, "strict": False}
            for spec in request.tools
        ]
    if "tool_choice" in body:
        body["tool_choice"] = encode_tool_choice(request, lambda name: {"type": "function", "name": name})
    for name in _CHAT_ONLY:
        if name in body:
            raise ConfigError(f"The Responses API has no {name!r}. Leave it out, or pass api='chat'.")
    if "max_tokens" in body:
        body["max_output_tokens"] = body.pop("max_tokens")
    if "reasoning_effort" in body:
        body["reasoning"] = {"effort": body.pop("reasoning_effort")}
    if "verbosity" in body:
        body["text"] = {"verbosity": body.pop("verbosity")}
    if request.schema:
        body.setdefault("text", {})["format"] = {"type": "json_schema", **build_schema_format(request.schema)}
    return body | {"store": False}


def assemble_stream(events: Iterable[Json], relay: ReplyRelay) -> Json:
    """Pass the text of `events` to `relay`, and return the equivalent non-streaming response body."""
    chunks: list[str] = []
    items: list[Json] = []
    is_commentary = False
    for event in events:
        match event.get("type"):
            case "response.output_item.added":
                is_commentary = event["item"].get("phase") == "commentary"
            case "response.output_text.delta" if not is_commentary:
                chunks.append(event["delta"])
                relay.add_content(event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                relay.add_reasoning("".join(get_part_texts([event], "delta")))
            case "response.reasoning_summary_part.added" if event.get("summary_index"):
                relay.add_reasoning("\n\n")
            case "response.output_item.done":
                items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                body: Json = {"status": event["type"].removeprefix("response."), **event["response"]}
                part = {"type": "output_text", "text": join_chunks(chunks)}
                return body | {
                    "output": items or body.get("output") or [{"type": "message", "content": [part]}]
                }
            case "error":
                raise ServerError(event)
    raise create_stream_error(join_chunks(chunks))


def parse_response(body: Json) -> Take:
    """Return the take in the response `body`, or raise `ServerError`."""
    status = body.get("status") or "completed"
    if status not in ("completed", "incomplete"):
        raise ServerError(f"the response is {status}")
    items = body["output"]
    calls: list[Call] = []
    for item in items:
        if item["type"] == "function_call":
            calls.append(parse_call(item.get("name"), item.get("arguments"), item.get("call_id"), calls))
    messages = [item for item in items if item["type"] == "message"]
    answers = [item for item in messages if item.get("phase") != "commentary"] or messages
    text = "".join(map(_extract_text, answers))

    finish_reason = "stop"
    if any(part["type"] == "refusal" for item in messages for part in item.get("content") or ()):
        finish_reason = "refusal"
    elif status == "incomplete":
        reason = (body.get("incomplete_details") or {}).get("reason") or "incomplete"
        finish_reason = "length" if reason == "max_output_tokens" else str(reason)
    is_plain = all(item["type"] in ("message", "function_call") and not item.get("phase") for item in items)
    native = None if is_plain else {"items": [_strip_item(item, text) for item in items]}
    usage = parse_usage(body.get("usage"), "input_tokens", "output_tokens")
    reasoning = "\n\n".join(
        paragraph
        for item in items
        if item["type"] == "reasoning"
        for paragraph in get_part_texts(item.get("content")) or get_part_texts(item.get("summary"))
    )
    return append_reasoning(Take(text, tuple(calls), finish_reason, usage=usage, native=native), reasoning)


def _extract_text(message: Json) -> str:
    return "".join(part.get("text") or part.get("refusal") or "" for part in message.get("content") or ())


def _strip_item(item: Json, text: str) -> Json:
    """Return `item` without the fields that the take duplicates or that servers reject as input."""
    dropped_fields: tuple[str, ...] = ()
    if item["type"] == "reasoning":
        dropped_fields = ("status",)
    elif item["type"] == "function_call":
        dropped_fields = ("status", "call_id", "name", "arguments")
    elif item["type"] == "message" and _extract_text(item) == text:
        dropped_fields = ("status", "role", "content")
    return {name: value for name, value in item.items() if name not in dropped_fields and value is not None}
