"""The Chat Completions wire format."""

from openai.types.chat.completion_create_params import CompletionCreateParams as Params

from . import parts, rules, strict
from .replies import Failure, RequestRejected, split_into_deltas
from .request import extract_text

__all__ = ["API", "Params", "build_body", "build_events", "check_request", "parse_messages"]

API = "chat"


def parse_messages(body):
    return [(message["role"], extract_text(message.get("content", ""))) for message in body["messages"]]


def check_request(body, server):
    effort = body.get("reasoning_effort")
    rules.check_model(body, effort)
    if not body["messages"]:
        raise RequestRejected("Invalid 'messages': empty array.", "messages", "empty_array")
    if "stream_options" in body and not body.get("stream"):
        raise RequestRejected("'stream_options' is only allowed when 'stream' is enabled.", "stream_options")
    names = [tool["function"]["name"] for tool in body.get("tools", []) if tool["type"] == "function"]
    rules.check_tool_names(names)
    if names and rules.is_gpt6(body) and effort != "none":
        message = "Function tools need reasoning_effort 'none' in /v1/chat/completions. Use /v1/responses."
        raise RequestRejected(message, "reasoning_effort")
    parts.check_media(body["messages"], "messages")
    strict.check_schema(body.get("response_format", {}).get("json_schema", {}), "response_format")
    rules.check_calls_answered(_iterate_steps(body["messages"]), "messages")


def build_body(answer, request, server):
    if answer.error:
        return Failure(500, answer.error).body
    message = {"role": "assistant", "content": None, "refusal": None}
    if answer.text or not answer.calls:
        message[_get_text_field(answer)] = answer.text
    if answer.reasoning_text:
        message["reasoning_content"] = answer.reasoning_text
    if answer.calls:
        message["tool_calls"] = _build_calls(answer, request)
    choice = {"index": 0, "message": message, "finish_reason": _get_finish_reason(answer)}
    return _build_envelope(request, "chat.completion", choices=[choice], **_build_usage(answer))


def build_events(answer, request, server):
    def build_chunk(finish_reason=None, **delta):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return _build_envelope(request, "chat.completion.chunk", choices=[choice])

    yield build_chunk(role="assistant", content="")
    for delta in split_into_deltas(answer.reasoning_text):
        yield build_chunk(reasoning_content=delta)
    for delta in split_into_deltas(answer.text):
        yield build_chunk(**{_get_text_field(answer): delta})
    for index, call in enumerate(_build_calls(answer, request)):
        yield build_chunk(
            tool_calls=[{**call, "index": index, "function": {**call["function"], "arguments": ""}}]
        )
        for delta in split_into_deltas(call["function"]["arguments"]):
            yield build_chunk(tool_calls=[{"index": index, "function": {"arguments": delta}}])
    if answer.error:
        yield Failure(500, answer.error).body
    elif not answer.cut:
        yield build_chunk(_get_finish_reason(answer))
        if answer.usage and request.body.get("stream_options", {}).get("include_usage"):
            yield _build_envelope(request, "chat.completion.chunk", choices=[], **_build_usage(answer))
        yield b"[DONE]"


def _iterate_steps(history):
    for message in history:
        yield ("result", message["tool_call_id"]) if message["role"] == "tool" else ("message", None)
        for call in message.get("tool_calls", []):
            yield "call", call["id"]


def _build_envelope(request, kind, **fields):
    model = request.body["model"]
    return {"id": f"chatcmpl-{request.number}", "object": kind, "created": 1, "model": model, **fields}


def _get_text_field(answer):
    return "refusal" if answer.finish == "refusal" else "content"


def _build_calls(answer, request):
    return [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for call_id, name, arguments in answer.encode_calls(request)
    ]


def _get_finish_reason(answer):
    if answer.finish in ("length", "content_filter"):
        return answer.finish
    return "tool_calls" if answer.calls else "stop"


def _build_usage(answer):
    if not answer.usage:
        return {}
    input_tokens, output_tokens = answer.usage
    usage = {
        "prompt_tokens": input_tokens,
        "completion_tokens": output_tokens,
        "total_tokens": input_tokens + output_tokens,
    }
    return {"usage": usage | ({"prompt_tokens_details": answer.details} if answer.details else {})}
