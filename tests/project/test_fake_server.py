"""Validate the fake server against the official SDK's types, since the other tests depend on it."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import openai
import pytest
from support.fake import Answer, Failure, FakeServer, Raw

HELLO = [{"role": "user", "content": "Hello"}]
CHAT = {"model": "gpt-6-luna", "messages": HELLO}
RESPONSES = {"model": "gpt-6-luna", "input": HELLO, "store": False}
VALID_BODIES = {"/chat/completions": CHAT, "/responses": RESPONSES}
CALLS = [("add", {"a": 1, "b": 2}), ("now", {})]
CHAT_CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
CALL = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
TOOL = {"type": "function", "name": "f", "parameters": {"default": None}, "strict": False}


@contextmanager
def start_server_and_sdk():
    with (
        FakeServer() as server,
        openai.OpenAI(
            base_url=server.url, api_key="k", max_retries=0, _strict_response_validation=True
        ) as sdk,
    ):
        yield server, sdk


@pytest.fixture
def server_and_sdk():
    with start_server_and_sdk() as pair:
        yield pair


@pytest.mark.parametrize(
    ("answer", "content", "refusal", "finish"),
    [
        (Answer("Fog rolls in"), "Fog rolls in", None, "stop"),
        (Answer("Adding", calls=CALLS), "Adding", None, "tool_calls"),
        (Answer("No", finish="refusal"), None, "No", "stop"),
        (Answer("Fog", finish="length"), "Fog", None, "length"),
    ],
)
def test_chat_replies_are_valid_plain_and_streamed(server_and_sdk, answer, content, refusal, finish):
    server, sdk = server_and_sdk
    server.script(answer, answer)
    plain = sdk.chat.completions.create(**CHAT)
    with sdk.chat.completions.stream(**CHAT, stream_options={"include_usage": True}) as stream:
        assert len([event for event in stream if event.type == "chunk"]) > 4
        streamed = stream.current_completion_snapshot
    for reply in plain, streamed:
        [choice] = reply.choices
        message = choice.message
        assert (message.content or None, message.refusal, choice.finish_reason) == (content, refusal, finish)
        calls = [call.function for call in message.tool_calls or []]
        assert [(call.name, json.loads(call.arguments)) for call in calls] == answer.calls
        assert reply.usage.total_tokens == 15


def test_chat_stream_omits_usage_unless_requested(server_and_sdk):
    _, sdk = server_and_sdk
    assert {chunk.usage for chunk in sdk.chat.completions.create(**CHAT, stream=True)} == {None}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answer", "status", "text", "item_types"),
    [
        (Answer("Fog rolls in"), "completed", "Fog rolls in", ["message"]),
        (Answer(calls=CALLS, reasoning=True), "completed", "", ["reasoning", *["function_call"] * 2]),
        (Answer("No", finish="refusal"), "completed", "", ["message"]),
        (Answer("Fog", finish="content_filter"), "incomplete", "Fog", ["message"]),
    ],
)
def test_responses_are_valid_plain_and_streamed(server_and_sdk, answer, status, text, item_types):
    server, sdk = server_and_sdk
    server.script(answer, answer)
    plain = sdk.responses.create(**RESPONSES)
    with sdk.responses.stream(**RESPONSES) as stream:
        events = list(stream)
    for reply in plain, events[-1].response:
        assert (reply.status, reply.output_text) == (status, text)
        assert [item.type for item in reply.output] == item_types
    assert "".join(event.delta for event in events if event.type == "response.output_text.delta") == text
    assert [event.item.type for event in events if event.type == "response.output_item.done"] == item_types


def test_reasoning_items_are_accepted_only_by_the_issuing_server(server_and_sdk):
    server, sdk = server_and_sdk
    server.script(Answer("Adding", calls=CALLS[:1], reasoning=True))
    output = [item.to_dict() for item in sdk.responses.create(**RESPONSES).output]
    result = {"type": "function_call_output", "call_id": output[-1]["call_id"], "output": "3"}
    body = {**RESPONSES, "input": [*HELLO, *output, result], "tools": [TOOL]}
    assert output[1]["phase"] == "commentary"
    assert sdk.responses.create(**body).output_text == "reply 2 to Hello"
    assert server.requests[1].messages == [("user", "Hello"), ("assistant", "Adding"), ("tool", "3")]
    with start_server_and_sdk() as (_, other_sdk), pytest.raises(openai.BadRequestError) as exc_info:
        other_sdk.responses.create(**body)
    assert exc_info.value.code == "invalid_encrypted_content"


@pytest.mark.parametrize(
    ("path", "overrides", "expected_error"),
    [
        ("/chat/completions", {"temprature": 1}, "Unknown parameter: 'temprature'"),
        ("/chat/completions", {"seed": None}, "Null value: 'seed'"),
        ("/chat/completions", {"seed": True}, "Invalid type: 'seed'"),
        ("/chat/completions", {"messages": [{"role": "user"}]}, "'messages[0].content'"),
        (
            "/chat/completions",
            {"messages": [{"role": "assistant", "tool_calls": [CHAT_CALL]}]},
            "No tool out",
        ),
        (
            "/chat/completions",
            {"messages": [{"role": "tool", "tool_call_id": "c", "content": ""}]},
            "No tool c",
        ),
        ("/chat/completions", {"tools": [{"type": "function", "function": {"name": "f"}}]}, "effort"),
        ("/chat/completions", {"model": "gpt-3.5-turbo"}, "does not exist"),
        ("/chat/completions", {"stop": ["."]}, "Unsupported parameter: 'stop'"),
        ("/chat/completions", {"n": 1}, "Unsupported parameter: 'n'"),
        ("/chat/completions", {"max_tokens": 99}, "Unsupported parameter: 'max_tokens'"),
        ("/responses", {"temperature": 0}, "Unsupported parameter: 'temperature'"),
        ("/responses", {"model": "gpt-6.3-astra", "reasoning": {"effort": "none"}}, "Unsupported value"),
        ("/responses", {"reasoning": {"effort": "some"}}, "Invalid value: 'reasoning.effort'"),
        ("/responses", {"store": True}, "keeps no state"),
        ("/responses", {"max_output_tokens": 15}, ">= 16"),
        ("/responses", {"input": [CALL]}, "No tool output"),
        ("/responses", {"input": [{**CALL, "async_": False}]}, "Unknown parameter: 'input[0].async_'"),
        ("/responses", {"tools": [{**TOOL, "name": "a.b"}]}, "Invalid tool name"),
    ],
)
def test_invalid_bodies_are_rejected(server_and_sdk, path, overrides, expected_error):
    server, sdk = server_and_sdk
    with pytest.raises(openai.APIStatusError) as exc_info:
        sdk.post(path, body=VALID_BODIES[path] | overrides, cast_to=object)
    assert exc_info.value.status_code == (404 if expected_error == "does not exist" else 400)
    [violation] = server.violations
    assert expected_error in violation


def test_other_models_and_allowed_keys_are_accepted(server_and_sdk):
    server, sdk = server_and_sdk
    server.allowed_keys.add("top_k")
    sdk.chat.completions.create(model="test-model", messages=HELLO, stop=["."], n=1, extra_body={"top_k": 3})
    sdk.responses.create(**RESPONSES, temperature=0, reasoning={"effort": "none"})
    received = [
        (request.api, request.prompt, request.headers["authorization"]) for request in server.requests
    ]
    assert received == [("chat", "Hello", "Bearer k"), ("responses", "Hello", "Bearer k")]


def test_server_returns_scripted_failures(server_and_sdk):
    server, sdk = server_and_sdk
    truncated, failed = Answer("Fog", cut=True), Answer("Fog", error="Overloaded")
    server.script(
        Failure(429, "Slow", headers={"retry-after": 7}),
        truncated,
        truncated,
        truncated,
        failed,
        failed,
        Raw({"a": 1}),
    )
    with pytest.raises(openai.RateLimitError) as exc_info:
        sdk.responses.create(**RESPONSES)
    assert exc_info.value.response.headers["retry-after"] == "7"
    assert list(sdk.responses.create(**RESPONSES, stream=True))[-1].type == "response.output_item.done"
    assert list(sdk.chat.completions.create(**CHAT, stream=True))[-1].choices[0].finish_reason is None
    with pytest.raises(json.JSONDecodeError):
        json.loads(sdk.chat.completions.with_raw_response.create(**CHAT).content)
    assert list(sdk.responses.create(**RESPONSES, stream=True))[-1].response.error.message == "Overloaded"
    with pytest.raises(openai.APIError, match="Overloaded"):
        list(sdk.chat.completions.create(**CHAT, stream=True))
    assert sdk.post("/responses", body=RESPONSES, cast_to=object) == {"a": 1}
    assert (server.peak_in_flight, server.violations) == (1, [])


def test_gate_event_keeps_requests_in_flight(server_and_sdk):
    server, sdk = server_and_sdk
    gate = threading.Event()
    server.script(Answer("held", gate=gate), lambda request: gate.set() or "opener")
    with ThreadPoolExecutor() as pool:
        replies = set(pool.map(lambda _: sdk.responses.create(**RESPONSES).output_text, range(2)))
    assert (replies, server.peak_in_flight) == ({"held", "opener"}, 2)


def test_stop_closes_open_connections(server_and_sdk):
    server, sdk = server_and_sdk
    sdk.responses.create(**RESPONSES)
    server.stop()
    with pytest.raises(openai.APIConnectionError):
        sdk.responses.create(**RESPONSES)
