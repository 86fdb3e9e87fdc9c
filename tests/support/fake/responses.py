"""The Responses wire format, used statelessly."""

from openai.types.responses.response_create_params import ResponseCreateParams as Params

from . import parts, rules, strict
from .replies import RequestRejected, split_into_deltas
from .request import extract_text

__all__ = ["API", "Params", "build_body", "build_events", "check_request", "parse_messages"]

API = "responses"
INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}


def parse_messages(body):
    messages = [("system", body["instructions"])] if "instructions" in body else []
    for item in _get_input_items(body):
        if "role" in item:
            messages.append((item["role"], extract_text(item["content"])))
        elif item.get("type") == "function_call_output":
            messages.append(("tool", extract_text(item["output"])))
        elif item.get("type") == "function_call" and not (messages and messages[-1][0] == "assistant"):
            messages.append(("assistant", ""))  # on Chat, calls belong to an assistant's message
    return messages


def check_request(body, server):
    rules.check_model(body, body.get("reasoning", {}).get("effort"))
    if body.get("store") is not False or body.keys() & {"previous_response_id", "conversation"}:
        raise RequestRejected(
            "This server keeps no state: send 'store': false and the whole history.", "store"
        )
    if not _get_input_items(body):
        raise RequestRejected("Missing required parameter: 'input'.", "input", "missing_required_parameter")
    if body.get("max_output_tokens", 16) < 16:
        message = "Invalid 'max_output_tokens': expected a value >= 16."
        raise RequestRejected(message, "max_output_tokens", "integer_below_min_value")
    rules.check_tool_names(tool["name"] for tool in body.get("tools", []) if tool["type"] == "function")
    parts.check_media(_get_input_items(body), "input")
    strict.check_schema(body.get("text", {}).get("format", {}), "text.format.schema")
    rules.check_calls_answered(_iterate_steps(_get_input_items(body)), "input")
    for index, item in enumerate(_get_input_items(body)):
        if item.get("type") != "reasoning":
            continue
        if "status" in item:
            param = f"input[{index}].status"
            raise RequestRejected(f"Unknown parameter: '{param}'.", param, "unknown_parameter")
        if item.get("encrypted_content") != _build_encrypted_content(item["id"], server):
            message = f"The encrypted content for item {item['id']} could not be verified."
            raise RequestRejected(message, code="invalid_encrypted_content")


def build_body(answer, request, server):
    if answer.error:
        return _build_response(request, "failed", error={"code": "server_error", "message": answer.error})
    fields = {"output": list(_build_output_items(answer, request, server)), "usage": _build_usage(answer)}
    if reason := INCOMPLETE_REASONS.get(answer.finish):
        return _build_response(request, "incomplete", incomplete_details={"reason": reason}, **fields)
    return _build_response(request, "completed", **fields)


def build_events(answer, request, server):
    for number, (kind, fields) in enumerate(_iterate_events(answer, request, server)):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}


def _get_input_items(body):
    items = body.get("input", [])
    return [{"role": "user", "content": items}] if isinstance(items, str) else items


def _iterate_steps(items):
    for item in items:
        if item.get("type") == "function_call":
            yield "call", item["call_id"]
        elif item.get("type") == "function_call_output":
            yield "result", item.get("call_id")
        elif item.get("role") == "user":
            yield "message", None


def _build_encrypted_content(item_id, server):
    """Return a token that is valid only for `item_id` on `server`, like real encrypted content."""
    return f"sealed-{server.identity}-{item_id}"


def _build_response(request, status, **fields):
    return {
        "id": f"resp_{request.number}",
        "object": "response",
        "created_at": 1,
        "model": request.body["model"],
        "status": status,
        "error": None,
        "incomplete_details": None,
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": request.body.get("tools", []),
        **fields,
    }


def _build_output_items(answer, request, server):
    status = "incomplete" if answer.finish in INCOMPLETE_REASONS else "completed"
    if answer.reasoning or answer.reasoning_text:
        item_id = f"rs_{request.number}"
        encrypted_content = _build_encrypted_content(item_id, server)
        summary = [{"type": "summary_text", "text": answer.reasoning_text}] if answer.reasoning_text else []
        yield {"type": "reasoning", "id": item_id, "summary": summary, "encrypted_content": encrypted_content}
    if answer.text or not answer.calls:
        part = {"type": "output_text", "text": answer.text, "annotations": []}
        if answer.finish == "refusal":
            part = {"type": "refusal", "refusal": answer.text}
        message = {"type": "message", "id": f"msg_{request.number}", "role": "assistant", "status": status}
        if answer.reasoning:
            message["phase"] = "commentary" if answer.calls else "final_answer"
        yield {**message, "content": [part]}
    for call_id, name, arguments in answer.encode_calls(request):
        call = {"call_id": call_id, "name": name, "arguments": arguments}
        yield {"type": "function_call", "id": f"fc_{call_id}", "status": status, **call}


def _build_usage(answer):
    if not answer.usage:
        return None
    input_tokens, output_tokens = answer.usage
    return {
        "input_tokens": input_tokens,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0} | answer.details,
        "output_tokens": output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": input_tokens + output_tokens,
    }


def _iterate_events(answer, request, server):
    yield "created", {"response": _build_response(request, "in_progress")}
    for index, item in enumerate(_build_output_items(answer, request, server)):
        for kind, fields in _iterate_item_events(item):
            yield kind, {"output_index": index, **fields}
    if answer.error or not answer.cut:
        response = build_body(answer, request, server)
        yield response["status"], {"response": response}


def _iterate_item_events(item):
    location = {"item_id": item["id"]}
    if item["type"] == "reasoning":
        yield "output_item.added", {"item": {**item, "encrypted_content": "partial"}}
        for index, part in enumerate(item["summary"]):
            yield from _iterate_text_events(
                "reasoning_summary_text", "text", part, location | {"summary_index": index}
            )
    elif item["type"] == "function_call":
        yield "output_item.added", {"item": {**item, "status": "in_progress", "arguments": ""}}
        yield from _iterate_text_events("function_call_arguments", "arguments", item, location)
    else:
        [part] = item["content"]
        location["content_index"] = 0
        field, extra = ("refusal", {}) if part["type"] == "refusal" else ("text", {"logprobs": []})
        yield "output_item.added", {"item": {**item, "status": "in_progress", "content": []}}
        yield "content_part.added", {**location, "part": {**part, field: ""}}
        yield from _iterate_text_events(part["type"], field, part, location | extra)
        yield "content_part.done", {**location, "part": part}
    yield "output_item.done", {"item": item}


def _iterate_text_events(kind, field, container, location):
    for delta in split_into_deltas(container[field]):
        yield f"{kind}.delta", {**location, "delta": delta}
    yield f"{kind}.done", {**location, field: container[field]}
