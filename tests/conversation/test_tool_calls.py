"""Functions as tools: schemas, argument conversion, execution and error handling."""

import asyncio
import json
import sys
import threading
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Annotated, Literal

import pydantic
import pytest
from support.api_requests import both_apis, create_conversation, get_reply, plain_and_streamed
from support.fake import Answer, Raw
from support.tool_calls import build_tool_call, create_tool_responder, get_tool_results, run_tool_call

from chatscript import ConfigError, NotRecorded, TooManySteps, tool

pytestmark = pytest.mark.usefixtures("any_model", "in_process_project")


def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


@dataclass
class Stay:
    start: date
    nights: int = 1


def test_type_hints_define_schema_and_convert_arguments(server):
    def book(
        city: Annotated[str, "Where to"],
        /,
        stay: Stay,
        room: Literal["single", "double"] = "single",
        guests: int = pydantic.Field(2, gt=0),
    ):
        """Book a room."""
        return {"city": city, "year": stay.start.year, "room": room, "guests": guests}

    result = run_tool_call(server, book, {"city": "Tromsø", "stay": {"start": "2027-03-01"}})
    assert json.loads(result) == {"city": "Tromsø", "year": 2027, "room": "single", "guests": 2}
    spec = server.requests[0].body["tools"][0]["function"]
    fields = spec["parameters"]["properties"]
    assert (spec["description"], spec["parameters"]["required"]) == ("Book a room.", ["city", "stay"])
    assert fields["city"] == {"type": "string", "description": "Where to"}
    assert fields["room"]["enum"] == ["single", "double"] and fields["guests"]["exclusiveMinimum"] == 0


def test_methods_lambdas_callable_objects_and_partials_work_as_tools(server):
    class Shelf:
        count = 3

        def more(self, n: int):
            return self.count + n

        @tool(name="fewer")
        def less(self, n: int):
            return self.count - n

        def __call__(self, n: int):
            return self.count * n

    bound_tool = tool(partial(add, b=40))
    tools = [Shelf().more, Shelf().less, tool(Shelf()), tool(lambda n: -n, name="negate")]
    assert [run_tool_call(server, function, {"n": 2}) for function in tools] == ["5", "1", "6", "-2"]
    assert run_tool_call(server, bound_tool, {"a": 2}) == "42"
    assert "b: Extra inputs" in run_tool_call(server, bound_tool, {"a": 2, "b": 0}, name="override")


@pytest.mark.parametrize(
    ("create_invalid", "expected_error"),
    [
        (lambda: create_conversation(tools=add), "takes a list"),
        (lambda: create_conversation(tools=["add"]), "not str"),
        (lambda: create_conversation(tools=[add, add]), "Two tools"),
        (lambda: create_conversation(tools=[lambda: 1]), "name="),
        (lambda: create_conversation(tools=[{"name": "add"}]), "hosted tool"),
        (lambda: tool(add, confrim=True), "Did you mean 'confirm'"),
        (lambda: tool(add, replay="no"), "True or False"),
        (lambda: tool(add, timeout=0), "more than 0"),
    ],
)
def test_invalid_tool_definition_raises_config_error(create_invalid, expected_error):
    with pytest.raises(ConfigError, match=expected_error):
        create_invalid()


def test_parameter_without_json_schema_fails_before_any_request(server):
    def hold(lock: threading.Event): ...

    with pytest.raises(ConfigError, match="'hold'"):
        create_conversation(tools=[hold]).assistant()
    assert not server.requests


def test_tool_errors_are_returned_to_model(server):
    release = threading.Event()

    def divide(n: Annotated[int, pydantic.AfterValidator(lambda n: [0, 1][n])]):
        return 1 / n

    expected = [
        ("divide", {"n": 0}, "ZeroDivisionError: division by zero"),
        ("divide", {"n": 5}, "IndexError"),
        ("add", {"a": "x"}, "a: Input should be a valid integer"),
        ("add", {}, "a: Field required"),
        ("add", '{"a": ', "not valid JSON"),
        ("add", "[1]", "one JSON object"),
        ("print", {}, "no tool 'print'. There are: add, divide, slow"),
        ("slow", {}, "no result within 0.01 seconds"),
    ]
    server.script(Answer(calls=[row[:2] for row in expected]), "sorry")
    bot = create_conversation(tools=[add, divide, tool(lambda: release.wait(60), name="slow", timeout=0.01)])
    assert bot.assistant() == "sorry"
    release.set()
    for result, (_, _, expected_error) in zip(get_tool_results(bot), expected, strict=True):
        assert result.startswith("Error: ") and expected_error in result


@pytest.mark.slow
def test_timeout_cancels_async_tool(server):
    cancelled = threading.Event()

    @tool(timeout=1)
    async def slow():
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.set()

    assert "no result within" in run_tool_call(server, slow)
    assert cancelled.wait(30)


@pytest.mark.parametrize("exception_type", [NotRecorded, KeyboardInterrupt, SystemExit])
def test_fatal_exception_in_tool_propagates_and_is_not_recorded(server, exception_type):
    pending_exceptions = [exception_type("stop")]

    def work():
        if pending_exceptions:
            raise pending_exceptions.pop()
        return "fine"

    server.responder = create_tool_responder("work")
    bot = create_conversation(tools=[work])
    with pytest.raises(exception_type):
        bot.assistant()
    assert len(bot.messages) == 1
    assert bot.assistant() == "got fine" and len(server.requests) == 2


def test_fatal_exception_in_async_tool_propagates_through_task_group_and_event_loop(server):
    async def fail():
        raise NotRecorded("stop")

    async def grouped():
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())

    async def leave():
        sys.exit(4)

    for function, exception_type in ((leave, SystemExit), (grouped, NotRecorded)):
        server.script(build_tool_call(function.__name__))
        with pytest.raises(exception_type):
            create_conversation(tools=[function]).assistant()


def test_long_results_are_truncated_and_api_key_is_masked(server, in_process_project):
    truncated_result = run_tool_call(server, tool(lambda: "x" * 50, name="short", max_chars=10))
    assert truncated_result == "x" * 10 + "\n[Clipped: these are the first 10 of 50 characters.]"
    assert "first 20,000 of 30,000" in run_tool_call(server, tool(lambda: "x" * 30_000, name="long"))
    assert run_tool_call(server, tool(lambda: in_process_project.env["OPENAI_API_KEY"], name="leak")) == "***"


def test_max_steps_stops_tool_loop_and_higher_limit_continues_it(server):
    executions = []
    server.script(*[build_tool_call("step")] * 3, "done")
    bot = create_conversation(tools=[tool(lambda: executions.append(1), name="step")], max_steps=2)
    with pytest.raises(TooManySteps, match="2 steps"):
        bot.assistant()
    assert (len(executions), len(bot.messages)) == (2, 1)
    # The first two calls run again, and the replies that made them replay.
    assert (bot.assistant(max_steps=3), len(executions), len(server.requests)) == ("done", 2 + 3, 4)


@plain_and_streamed
@pytest.mark.parametrize(
    "call_fields", [{}, {"index": 0}, {"id": "same"}, {"id": "", "index": None}], ids=str
)
@pytest.mark.parametrize("encode", [json.dumps, dict], ids=["text", "object"])
def test_nonstandard_tool_calls_from_compatible_servers_each_run_once(server, streamed, call_fields, encode):
    tool_calls = [
        {**call_fields, "function": {"name": "add", "arguments": encode({"a": a})}} for a in (10, 20)
    ]
    if call_fields.get("id"):
        tool_calls = [tool_call | {"index": index} for index, tool_call in enumerate(tool_calls)]
    events = [{"choices": [{"delta": {"tool_calls": [tool_call]}}]} for tool_call in tool_calls]
    server.script(
        Raw(events=[*events, {"choices": [{"delta": {}, "finish_reason": "stop"}]}])
        if streamed
        else Raw({"choices": [{"message": {"tool_calls": tool_calls}, "finish_reason": "stop"}]}),
        "done",
    )
    bot = create_conversation(tools=[add])
    assert (get_reply(bot, streamed), get_tool_results(bot)) == ("done", ["11", "21"])


@both_apis
@pytest.mark.parametrize("tool_choice", ["required", "add"])
def test_forced_tool_choice_reverts_to_auto_after_first_result(server, api, tool_choice):
    server.responder = create_tool_responder("add", a=1)
    assert create_conversation(tools=[add], api=api, tool_choice=tool_choice).assistant() == "got 2"
    first, second = (request.body["tool_choice"] for request in server.requests)
    assert tool_choice in json.dumps(first) and second == "auto"


@pytest.mark.slow
def test_hosted_tool_credentials_are_sent_but_not_stored(server, in_process_project):
    source = """
        import sys
        secret = sys.argv[1]
        hosted = {"type": "mcp", "server_label": "docs", "authorization": secret, "headers": {"x": secret}}
        hosted["server_url"] = f"https://docs.example/mcp?token={secret}"
        bot = Conversation("bot", api="responses", tools=[hosted])
        bot.user("hi")
        bot.assistant()
    """
    assert [in_process_project.python(source, secret).requests for secret in ("hunter2", "rotated")] == [1, 0]
    assert json.dumps(server.requests[0].body["tools"]).count("hunter2") == 3
    assert "docs.example" in in_process_project.get_transcript_path("bot").read_text()
    assert not [
        path
        for path in in_process_project.conversations.rglob("*")
        if path.is_file() and b"hunter2" in path.read_bytes()
    ]
