"""Tool calls through the ReAct text protocol."""

import json
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.api_requests import both_apis, create_conversation, get_reply, plain_and_streamed
from support.fake import Answer
from support.tool_calls import get_tool_results

from chatscript import ConfigError, Conversation, ModelError
from chatscript.core.messages import Take
from chatscript.providers.react_parser import parse_react_reply

ACTION = 'Thought: I must shout.\nAction: shout\nAction Input: {"text": "fog"}'
HALLUCINATED_REPLY = ACTION + "\nObservation: MIST\nThought: I know.\nFinal Answer: MIST"


def shout(text: str, style: Literal["loud", "louder"] = "loud"):
    """Say it in capitals."""
    return text.upper()


@both_apis
@plain_and_streamed
def test_first_action_runs_and_hallucinated_observation_is_dropped(in_process_project, server, api, streamed):
    server.script(HALLUCINATED_REPLY, "Thought: Now I know.\nFinal Answer: It is FOG.")
    for _ in range(2):
        bot = create_conversation(tools=[shout], react=True, api=api)
        assert (get_reply(bot, streamed), get_tool_results(bot)) == ("It is FOG.", ["FOG"])
    first, second = server.requests
    assert second.messages == [*first.messages, ("assistant", ACTION), ("user", "Observation: FOG")]
    assert not {"tools", "stop"} & first.body.keys()
    assert "shout(text: string, style (optional): string {" in first.prompt
    assert all(part in first.prompt for part in ("louder", "Say it in capitals.", "Question: hi"))


def test_custom_react_prompt_replaces_default_prompt(in_process_project, server):
    bot = Conversation("bot", tools=[shout], react='Pick {tool_names}, as {"a": 1}.\n{tools}')
    bot.system("Be brief.")
    bot.user("hi")
    bot.assistant()
    (_, system), user = server.requests[0].messages
    assert system.startswith('Be brief.\n\nPick shout, as {"a": 1}.\nshout(') and user == ("user", "hi")


def test_extract_sends_response_format_only_after_invalid_answer(in_process_project, server):
    server.script(ACTION, "Final Answer: It is FOG.", '{"word": "FOG"}')
    schema = {"type": "object", "properties": {"word": {"type": "string"}}}
    assert create_conversation(tools=[shout], react=True).extract(schema) == {"word": "FOG"}
    assert ["response_format" in request.body for request in server.requests] == [False, False, True]
    assert '"word"' in server.requests[0].messages[0][1]


def test_token_limit_raises_only_if_action_is_truncated(in_process_project, server):
    server.script(
        Answer(HALLUCINATED_REPLY, finish="length"), "Final Answer: ok", Answer(ACTION[:-4], finish="length")
    )
    assert create_conversation(tools=[shout], react=True).assistant() == "ok"
    with pytest.raises(ModelError):
        create_conversation("cut", tools=[shout], react=True).assistant()


@pytest.mark.parametrize("options", [{"tools": [{"type": "web_search"}]}, {"tool_choice": "required"}])
def test_react_rejects_options_that_require_function_calling(in_process_project, server, options):
    with pytest.raises(ConfigError, match="cannot be used with react"):
        create_conversation(**{"tools": [shout], **options}, react=True).assistant()
    assert not server.requests


TOOL_SPECS = [
    {"name": "shout", "parameters": {"properties": {"text": {"type": "string"}}, "required": ["text"]}},
    {"name": "now", "parameters": {}},
    {"name": "vague", "parameters": {"required": ["x"]}},
]


@pytest.mark.parametrize(
    "text",
    [
        'Action: SHOUT\r\nAction Input: {"text": "2 + 3"} and then I wait',
        '**Action:** `shout`\n**Action Input:**\n```json\n{"text": "2 + 3"}\n```',
        "Action 1: [shout]\nAction Input 1: 2 + 3\nObservation 1: 5",
        'action: shout\naction input: "2 + 3"',
        'Action: shout Action Input: {"text": "2 + 3"}',
        'Action: shout {"text": "2 + 3"}',
        'Action: shout("2 + 3")',
        "Action: shout[2 + 3]",
    ],
)
def test_parse_accepts_action_syntax_variants(text):
    [call] = parse_react_reply(Take(text), TOOL_SPECS).calls
    assert (call.name, json.loads(call.arguments)) == ("shout", {"text": "2 + 3"})


@pytest.mark.parametrize(
    "text",
    [
        "**Paris**",
        "Thought: Easy.\nFinal Answer: **Paris**",
        "Thought: Easy.\nAction: None\nFinal Answer: **Paris**",
        "Thought: Easy.\nAction: Final Answer\nAction Input: **Paris**",
    ],
)
def test_parse_accepts_final_answer_syntax_variants(text):
    assert parse_react_reply(Take(text), TOOL_SPECS) == Take("**Paris**")


LABELS = ["\nThought:", "\nAction:", "\nAction Input:", "\nObservation:", "\nFinal Answer:"]
TOKENS = [*LABELS, *"{}[]()\"'`*\n ", "shout", "now", "vague", "None", "```json\n", '{"text": 1}', "[" * 2000]
random_text = st.lists(st.sampled_from(TOKENS) | st.text(max_size=3), max_size=12).map("".join)


@pytest.mark.slow
@settings(max_examples=500)
@given(st.sampled_from(["", "Action: shout", "Action: vague\nAction Input:"]), random_text)
def test_parse_returns_at_most_one_call_and_substring_of_input(prefix, suffix):
    take = parse_react_reply(Take(prefix + suffix), TOOL_SPECS)
    assert len(take.calls) in ((1,) if prefix else (0, 1)) and take.text in prefix + suffix


@pytest.mark.slow
@settings(max_examples=200)
@given(st.dictionaries(random_text, random_text, max_size=2), random_text, st.sampled_from([None, 2]))
def test_parse_preserves_any_arguments_despite_trailing_text(arguments, trailing_text, indent):
    text = f"Action: shout\nAction Input: {json.dumps(arguments, indent=indent)}{trailing_text}"
    [call] = parse_react_reply(Take(text), TOOL_SPECS).calls
    assert json.loads(call.arguments) == arguments
