"""Replies and schemas in irregular forms are read correctly, in one request."""

import enum
import json
from typing import Literal

import jsonschema
import pytest
from support.api_requests import both_apis, create_conversation
from support.conversations import replace_in_file
from support.fake import Answer, Raw
from support.tool_calls import get_tool_results, run_tool_call

from chatscript import Conversation
from chatscript.conversation.toolcalls.tool import Tool
from chatscript.core.schemas import Schema, SchemaMismatch

pytestmark = pytest.mark.usefixtures("any_model")


class Color(enum.Enum):
    RED = "red"
    BLUE = "blue"


def sum_numbers(numbers: list[int]):
    return sum(numbers)


def web_search(query: str):
    return f"results for {query}"


def build_schema(**field):
    return {"type": "object", "properties": {"a": field}, "required": ["a"]}


def test_tool_calls_in_later_choices_are_run(in_process_project, server):
    choices = [{"message": {"content": "I will add them."}, "finish_reason": "stop"}]
    for numbers in ([4, 5], [1, 2]):
        call = {"function": {"name": "sum_numbers", "arguments": {"numbers": numbers}}}
        choices.append({"message": {"tool_calls": [call]}, "finish_reason": "tool_calls"})
    server.script(Raw({"choices": choices}))
    (bot := create_conversation(tools=[sum_numbers], api="chat")).assistant()
    assert get_tool_results(bot) == ["9", "3"]


def test_streamed_response_to_non_streaming_request_is_parsed(in_process_project, server):
    server.script(
        Raw(events=[{"choices": [{"delta": {"content": "Hello"}, "finish_reason": "stop"}]}, b"[DONE]"])
    )
    assert create_conversation(api="chat").assistant() == "Hello"


def test_json_text_is_decoded_only_for_parameters_that_accept_no_string(in_process_project, server):
    def describe(numbers: list[int] | None, options: dict[str, int], text: str | list[int], anything):
        return repr((numbers, options, text, anything))

    arguments = {"numbers": "[4, 5]", "options": '{"a": 1}', "text": "[1]", "anything": "[2]"}
    assert run_tool_call(server, describe, arguments) == "([4, 5], {'a': 1}, '[1]', '[2]')"


@both_apis
def test_tool_schema_arrays_are_sent_with_items(in_process_project, server, api):
    def move(point: tuple[int, str]):
        pass

    parameters = build_schema(anyOf=[{"type": ["array", "null"], "default": {"type": "array"}}])
    server.script(Answer(calls=[("tag", {"a": "[1]"})]))
    tag = Tool(lambda a: repr(a), {"name": "tag"}, parameters)
    (bot := create_conversation(tools=[move, tag], api=api)).assistant()
    tools = [tool.get("function", tool) for tool in server.requests[0].body["tools"]]
    fields = {name: field for tool in tools for name, field in tool["parameters"]["properties"].items()}
    assert fields["point"]["items"] == {"anyOf": [{"type": "integer"}, {"type": "string"}]}
    assert fields["a"]["anyOf"] == [{"type": ["array", "null"], "default": {"type": "array"}, "items": {}}]
    assert get_tool_results(bot) == ["[1]"]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"tools": [web_search], "react": True}], ids=["plain", "react"])
@pytest.mark.parametrize(
    ("schema", "text", "expected"),
    [
        (dict[str, str], 'Here is the JSON:\n{"city": "Oslo"}\nEnjoy!', {"city": "Oslo"}),
        (list[int], "The numbers: [1, 2].", [1, 2]),
        (Literal["yes", "no"], "yes", "yes"),
        (Literal["yes", "no"] | None, "**No.**", "no"),
        (Color, "Red", Color.RED),
        (list[str], r'["\frac{1}{2} \times \tau\nnext"]', ["\\frac{1}{2} \\times \\tau\nnext"]),
        (list[str], r'["\\frac{1}{2}", "a\tb\nu\fpage"]', ["\\frac{1}{2}", "a\tb\nu\fpage"]),
        (list[str], r'["\ud83d", "\ud83d\ude00", "\\ud83d"]', ["\ufffd", "😀", "\\ud83d"]),
        (build_schema(type="number", multipleOf=0.01), '{"a": 19.99}', {"a": 19.99}),
        (build_schema(type="string", format="date"), '{"a": "2027-01-12"}', {"a": "2027-01-12"}),
        (build_schema(type="string", format="time"), '{"a": "00:00:00"}', {"a": "00:00:00"}),
    ],
)
def test_extract_parses_irregular_reply_in_one_request(
    in_process_project, server, options, schema, text, expected
):
    server.script(text)
    assert [create_conversation(**options).extract(schema) for _ in range(2)] == [expected] * 2
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "text", ["I cannot tell [1].", "Either: [1] or [2]", "Here: [[1], [2", "Here: [1], 2]", "Not yes"]
)
def test_extract_retries_after_ambiguous_reply(in_process_project, server, text):
    server.script(text, "[7]")
    assert create_conversation().extract(list[int] | Literal["yes"]) == [7]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(
            ({"format": name}, "next Tuesday")
            for name in ("date", "date-time", "time", "duration", "uri", "uuid")
        ),
        ({"multipleOf": 0.01}, 19.995),
        ({"multipleOf": 0.01}, float("inf")),
    ],
)
def test_schema_rejects_invalid_format_or_multiple(field, value):
    with pytest.raises(SchemaMismatch):
        Schema(build_schema(**field)).parse_reply(json.dumps({"a": value}))


def test_recorded_reply_is_not_normalized(preloaded_project, server):
    source = "bot = Conversation('bot'); bot.user('hi'); print(bot.extract(list[int]))"
    server.script("placeholder", "[2]")
    preloaded_project.run(source)
    replace_in_file(preloaded_project.get_transcript_path("bot"), "placeholder", "Here: [1]")
    server.script("[2]")
    assert preloaded_project.run(source).stdout == "[2]\n"


@pytest.mark.parametrize("text", ['{"value": [1, [2]]}', '{"value": [1, {"value": [2]}]}'])
def test_root_ref_in_wrapped_list_schema_refers_to_list(in_process_project, server, text):
    schema = {"type": "array", "items": {"anyOf": [{"type": "integer"}, {"$ref": "#"}]}}
    server.script(text)
    assert create_conversation().extract(schema) == [1, [2]]
    validator = jsonschema.Draft202012Validator(server.requests[0].format["schema"])
    assert validator.is_valid({"value": [1, [2]]}) and not validator.is_valid({"value": [{"value": [2]}]})
    assert Schema(schema).data["properties"]["value"] == schema  # the cache key covers this


@pytest.mark.parametrize(
    "action", ["Web Search\nAction Input: fog", "**web-search**[fog]", "WebSearch Action Input: fog"]
)
def test_react_action_name_ignores_case_and_separators(in_process_project, server, action):
    server.script(f"Action: {action}")
    (bot := create_conversation(tools=[web_search], react=True)).assistant()
    assert get_tool_results(bot) == ["results for fog"]


def test_react_prompt_placeholder_is_filled_with_last_user_message(in_process_project, server):
    bot = Conversation("bot", tools=[web_search], react="Question: {prompt}")
    bot.user("Hello")
    bot.assistant("Hi")
    bot.user("How many {tools}?")
    server.script("Action: web_search\nAction Input: fog", "Final Answer: several", "3")
    assert bot.extract(int) == 3
    assert [r.messages[0][1].split("\n")[0] for r in server.requests] == ["Question: How many {tools}?"] * 3
