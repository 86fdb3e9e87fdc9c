"""Reasoning is separated from the answer, and a reply with no answer is an error."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.api_requests import (
    both_apis,
    create_conversation,
    create_model_name,
    get_reply,
    plain_and_streamed,
)
from support.conversations import replace_in_file
from support.fake import Answer, Raw
from support.tool_calls import get_tool_results

from chatscript import ModelError, complete, speakable
from chatscript.core import events
from chatscript.core.run import get_run
from chatscript.providers.reasoning import ThinkTagSplitter, split_reasoning
from chatscript.replay.store import get_store
from chatscript.replay.transcript.parsing import parse_transcript
from chatscript.voice.speakable import stream_sentences

pytestmark = pytest.mark.usefixtures("any_model")


def remove(path: str):
    return "removed"


def get_reasoning(project, name="bot"):
    get_store().writer.finish()
    entries = parse_transcript(project.get_transcript_path(name).read_bytes(), "file").lines[0].entries
    return [entry.take.reasoning for entry in entries if entry.message.role == "assistant"]


def build_chat_response(message, streamed):
    if streamed:
        return Raw(events=[{"choices": [{"delta": message, "finish_reason": "stop"}]}])
    return Raw({"choices": [{"message": message}]})


ANSWERS = [
    Answer("Oslo", reasoning_text="Not Bergen."),
    Answer("\n<think>\nNot Bergen.\n</think>\n\nOslo"),
    Answer("Not Bergen.\n</think>\n\nOslo"),
    Answer("Not Bergen.</think>Oslo"),
]


@both_apis
@plain_and_streamed
@pytest.mark.parametrize("answer", ANSWERS)
def test_reasoning_is_recorded_separately_from_answer(in_process_project, server, api, streamed, answer):
    server.script(answer, "next")
    for _ in range(2):
        bot = create_conversation(api=api, model="QwQ-32B")
        assert get_reply(bot, streamed) == "Oslo"
        bot.user("And?")
        bot.assistant()
    assert get_reasoning(in_process_project) == ["Not Bergen.", ""]
    _, second = server.requests
    assert second.messages[1] == ("assistant", "Oslo")
    assert (b"Bergen" in second.content) == (api == "responses" and bool(answer.reasoning_text))


@plain_and_streamed
@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning": "Hm."},
        {"reasoning_details": [{"type": "reasoning.text", "text": "Hm."}]},
        {"reasoning_details": [{"type": "reasoning.summary", "summary": "Hm."}, {"data": "x"}]},
        {"reasoning": "Hm.", "reasoning_content": "Hm.", "reasoning_details": [{"text": "Hm."}]},
    ],
)
def test_each_reasoning_field_is_read_once(in_process_project, server, streamed, fields):
    server.script(build_chat_response({"content": "Oslo", **fields}, streamed))
    assert (get_reply(create_conversation(api="chat"), streamed), get_reasoning(in_process_project)) == (
        "Oslo",
        ["Hm."],
    )


def test_streams_are_buffered_once_a_model_has_omitted_the_opening_tag(in_process_project, server):
    server.script(*["Not Bergen.\n</think>\n\nOslo"] * 2)
    model = create_model_name()
    assert create_conversation("first", model=model).assistant() == "Oslo"
    assert get_reply(create_conversation(model=model), streamed=True) == "Oslo"


@both_apis
@pytest.mark.parametrize("answer", ANSWERS)
def test_displayed_stream_emits_reasoning_events(in_process_project, server, monkeypatch, api, answer):
    emitted_events = []
    monkeypatch.setattr(get_run(), "displays_chunks", True)
    monkeypatch.setattr(get_run(), "listeners", [emitted_events.append])
    server.script(answer)
    create_conversation(api=api, model="QwQ-32B").assistant()
    texts = [
        "".join(e.text for e in emitted_events if type(e) is event_type)
        for event_type in (events.ReasoningChunk, events.TextChunk)
    ]
    assert (texts[0].strip(), texts[1]) == ("Not Bergen.", "Oslo")


@plain_and_streamed
@pytest.mark.parametrize(
    "text",
    [
        "Write <think>this</think>\nfirst.",
        "It ends with `</think>`, or </think> alone.",
        '{"tag": "</think>"}',
        "```\n</think>\n```",
        "  <thin> a </th",
    ],
)
def test_think_tag_inside_answer_is_kept_as_text(in_process_project, server, streamed, text):
    server.script(text)
    assert get_reply(create_conversation(), streamed) == text


@given(
    st.lists(st.sampled_from(["<think>", "</think>", "<", "</", "think>", "\n", " ", "a", "`", "```"])),
    st.integers(1, 9),
)
def test_chunk_boundaries_do_not_change_the_split(tokens, chunk_size):
    text, splitter = "".join(tokens), ThinkTagSplitter(expects_open_block=True)
    splits = [splitter.feed(text[i : i + chunk_size]) for i in range(0, len(text), chunk_size)]
    splits.append(splitter.feed("", is_final=True))
    assert tuple(map("".join, zip(*splits, strict=True))) == split_reasoning(text)


def test_extract_ignores_json_in_reasoning(in_process_project, server):
    server.script('<think>\n```json\n{"city":"Bergen"}\n```\nNo.\n</think>\n```json\n{"city":"Oslo"}\n```')
    assert create_conversation().extract(dict[str, str]) == {"city": "Oslo"}


def test_react_ignores_action_in_reasoning_and_records_reasoning(in_process_project, server):
    server.script("<think>\nAction: remove\nAction Input: a\nNo.\n</think>\nFinal Answer: Nothing to do.")
    bot = create_conversation(tools=[remove], react=True)
    assert (bot.assistant(), get_tool_results(bot)) == ("Nothing to do.", [])
    assert get_reasoning(in_process_project) == ["Action: remove\nAction Input: a\nNo."]


def test_reasoning_is_not_spoken():
    text = "<think>\nThey want the time.\n</think>\n\nIt is noon."
    assert [speakable(text).text] == list(stream_sentences(text)) == ["It is noon."]


@both_apis
@plain_and_streamed
@pytest.mark.parametrize(
    ("answer", "expected_message"),
    [
        (Answer(" \n"), "is empty"),
        (Answer("", reasoning_text="Four."), "reasoning but no answer"),
        (Answer("<think>Four."), "reasoning but no answer"),
    ],
)
def test_blank_reply_raises_and_is_not_added_to_history(
    in_process_project, server, api, streamed, answer, expected_message
):
    server.script(answer)
    for _ in range(2):
        with pytest.raises(ModelError, match=expected_message):
            get_reply(bot := create_conversation(api=api), streamed)
    assert ([message.role for message in bot.messages], len(server.requests)) == (["user"], 1)


def test_blank_react_final_answer_raises(in_process_project, server):
    server.script("Thought: Hm.\nFinal Answer:")
    with pytest.raises(ModelError, match="is empty"):
        create_conversation(tools=[remove], react=True).assistant()


def test_complete_accepts_empty_continuation(in_process_project, server):
    server.script("")
    assert complete("The end.", api="chat") == ""


@pytest.mark.parametrize("text", ["", "<think>Hm.</think>Oslo"])
def test_recorded_reply_is_not_reparsed_for_reasoning(preloaded_project, server, text):
    source = "bot = Conversation('bot'); bot.user('hi'); print(repr(bot.assistant()))"
    server.script("placeholder")
    preloaded_project.run(source)
    replace_in_file(preloaded_project.get_transcript_path("bot"), "|-\n      placeholder", json.dumps(text))
    result = preloaded_project.run(source)
    assert (result.stdout, result.requests) == (f"{text!r}\n", 0)


@both_apis
@plain_and_streamed
def test_unpaired_surrogate_is_replaced(in_process_project, server, api, streamed):
    server.script("\ude00 half \ud83d, 😀 \ud83d")
    assert get_reply(create_conversation(api=api), streamed) == "\ufffd half \ufffd, 😀 \ufffd"
