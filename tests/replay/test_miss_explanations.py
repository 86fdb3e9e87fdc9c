"""Every cache miss reports its cause, relative to the previous run."""

import asyncio
import sys
from pathlib import Path

import pytest
from support.api_requests import both_apis
from support.conversations import replace_in_file

from chatscript import Conversation, NotRecorded, configure
from chatscript.core import events
from chatscript.core.run import get_run
from chatscript.replay.store import get_store
from chatscript.replay.transcript.merge import RunEnd


@pytest.fixture
def collect_misses(in_process_project, monkeypatch):
    """A function that calls `script` as a separate run, and returns each miss's turn label and cause."""
    emitted_events = []
    monkeypatch.setattr(get_run(), "listeners", [emitted_events.append])
    # An earlier write by the writer itself would clear `is_dirty`, and the final write would be skipped.
    writer = get_store().writer
    write_transcript = writer.write_transcript
    monkeypatch.setattr(writer, "write_transcript", lambda transcript: None)

    def collect_misses(script, *args, **kwargs):
        emitted_events.clear()
        try:
            script(*args, **kwargs)
        finally:
            transcripts = get_store().directories[str(in_process_project.conversations)].transcripts
            for transcript in [t for t in transcripts.values() if t.is_dirty]:
                write_transcript(transcript, RunEnd(is_clean=True))
            transcripts.clear()
        return [
            f"{event.label.partition(' (')[0]} {event.reason}"
            for event in emitted_events
            if isinstance(event, events.CacheMiss)
        ]

    return collect_misses


def run_steps(steps, **options):
    """Build a conversation from `steps`, which are separated by "|".

    "?" requests a reply, "=text" scripts one, "#text" adds a system message and "<n" rewinds to turn n.
    Any other step is a user message.
    """
    bot = Conversation("bot", **options)
    for step in steps.split("|"):
        if step[0] in "?=":
            bot.assistant(step[1:] or None)
        elif step[0] == "<":
            bot.rewind(int(step[1:]))
        else:
            bot.system(step[1:]) if step[0] == "#" else bot.user(step)
    return bot


FOLLOWS_CHANGED_TURN = "2 follows turn 1, which changed"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old_steps", "new_steps", "expected_causes"),
    [
        (
            "a red fox|?|b|?",
            "a tan fox|?|b|?",
            ["1 user message changed: a [-red-]{+tan+} fox", FOLLOWS_CHANGED_TURN],
        ),
        ("a b|?", "a  b|?", ["1 user message changed: a[-' '-]{+'  '+}b"]),
        ("a|?", "a\n|?", ["1 user message changed: a{+'\\n'+}"]),
        ("#be kind|a|?", "#be curt|a|?", ["1 system message changed: be [-kind-]{+curt+}"]),
        ("a|?", "#be kind|a|?", ["1 system message added: be kind"]),
        ("#be kind|a|?", "a|?", ["1 system message removed: be kind"]),
        ("a|?", "a|b|?", ["1 user message added: b"]),
        ("b|?", "a|b|?", ["1 user message added: a"]),
        ("a|b|?", "a|?", ["1 user message removed: b"]),
        ("a|b|?", "b|?", ["1 user message removed: a"]),
        ("a|b|?", "b|a|?", ["1 messages reordered"]),
        ("a|?|b|?|c|?", "a|?|c|?", ["2 user message removed: b"]),
        ("a|?", "a|?|b|?|c|?", ["2 new turn", "3 new turn"]),
        ("a|=yes|b|?", "a|=no|b|?", ["2 in turn 1, reply changed: [-yes-]{+no+}"]),
        ("a|?|b|?", "a|?|b|?|<1|c|?|d|?", ["2 new line: c", "3 new turn"]),
        ("a|?|b|?|<1|c x|?", "a|?|b|?|<1|c y|?", ["2 user message changed: c [-x-]{+y+}"]),
    ],
)
def test_miss_cause_describes_message_edit(collect_misses, old_steps, new_steps, expected_causes):
    assert collect_misses(run_steps, old_steps)[0].endswith(("bot:1 new conversation", "bot:2 new turn"))
    assert collect_misses(run_steps, new_steps) == [f"bot:{cause}" for cause in expected_causes]


@pytest.mark.parametrize(
    ("old_options", "new_options", "expected_cause"),
    [
        ({"temperature": 0.2}, {"temperature": 0.7}, "temperature 0.2 -> 0.7"),
        ({"seed": 1}, {"max_tokens": 50}, "max_tokens unset -> 50, seed 1 -> unset"),
        ({}, {"stop": "\n"}, 'stop unset -> "\\n"'),
        ({}, {"api": "responses"}, "api unset -> responses"),
        ({"model": None}, {}, "model gpt-6-luna (default) -> m"),
        ({"extra": {"user": "a"}}, {"extra": {"user": "b"}}, "extra.user a -> b"),
    ],
)
def test_miss_cause_describes_changed_setting(collect_misses, old_options, new_options, expected_cause):
    collect_misses(run_steps, "a|?|b|?", **{"model": "m"} | old_options)
    assert collect_misses(run_steps, "a|?|b|?", **{"model": "m"} | new_options) == [
        f"bot:1 {expected_cause}",
        f"bot:{FOLLOWS_CHANGED_TURN}",
    ]


def test_miss_cause_for_long_message_is_one_short_line(collect_misses):
    words = "word\n" * 5000
    collect_misses(run_steps, f"{words}old {words}|?")
    [cause] = collect_misses(run_steps, f"{words}new {words}|?")
    assert "[-old-]{+new+}" in cause and len(cause) < 120 and "\n" not in cause


@pytest.mark.slow
def test_miss_cause_describes_attachment_change(collect_misses):
    def send_attachments(**files):
        for name, text in files.items():
            Path(name).write_text(text)
        bot = Conversation("bot")
        bot.user("read", attach=list(files))
        bot.assistant()

    collect_misses(send_attachments, a="1")
    assert collect_misses(send_attachments, a="2") == ["bot:1 attachment changed: a"]
    assert collect_misses(send_attachments, a="2", b="3") == ["bot:1 attachment added: b"]
    assert collect_misses(send_attachments, b="3", a="2") == ["bot:1 attachments reordered or repeated"]
    assert collect_misses(send_attachments, b="3") == ["bot:1 attachment removed: a"]


@pytest.mark.slow
def test_miss_cause_describes_schema_change_and_retry(collect_misses, server):
    collect_misses(run_steps, "a|?")
    server.script("no", "1", '"x"')
    retry_cause = "bot:1.2 the last reply did not fit the schema"
    assert collect_misses(lambda: run_steps("a").extract(int)) == ["bot:1 schema added", retry_cause]
    [cause] = collect_misses(lambda: run_steps("a").extract(str))
    assert cause.startswith("bot:1 schema changed: ") and "[-integer-]{+string+}" in cause


def test_miss_cause_reports_reply_edited_in_transcript(collect_misses, in_process_project):
    collect_misses(run_steps, "a|?|b|?|c|?")
    replace_in_file(in_process_project.get_transcript_path("bot"), "reply 1 to a", "mended")
    edit_cause = "bot:2 follows turn 1, whose reply was edited in the transcript"
    assert collect_misses(run_steps, "a|?|b|?|c|?") == [edit_cause, "bot:3 follows turn 2, which changed"]


@pytest.mark.slow
def test_miss_cause_compares_loop_line_with_closest_recorded_line(collect_misses):
    def run_loop(verb, *animals):
        for animal in animals:
            run_steps(f"#hi|{verb} the {animal}|?")

    collect_misses(run_loop, "Draw", "ant", "bee", "cow")
    expected_causes = [
        f"bot:1 user message changed: [-Draw-]{{+Name+}} the {animal}" for animal in ("cow", "ant", "bee")
    ]
    assert collect_misses(run_loop, "Name", "cow", "ant", "bee", "dog") == [
        *expected_causes,
        "bot:1 new line: Name the dog",
    ]
    assert collect_misses(run_loop, "Name", "cow", "elk") == [
        "bot:1 user message changed: Name the [-ant-]{+elk+}"
    ]


def test_miss_cause_describes_change_in_fork(collect_misses):
    def run_fork(parent_prompt, fork_prompt):
        fork = run_steps(f"{parent_prompt}|?").fork("twig")
        fork.user(fork_prompt)
        fork.assistant()

    assert collect_misses(run_fork, "a", "b") == ["bot:1 new conversation", "twig:2 new turn"]
    assert collect_misses(run_fork, "a", "c") == ["twig:2 user message changed: [-b-]{+c+}"]
    assert collect_misses(run_fork, "z", "c")[1] == "twig:2 in turn 1, user message changed: [-a-]{+z+}"


@pytest.mark.parametrize("requests_reply", [False, True])
def test_miss_cause_describes_change_in_samples(collect_misses, requests_reply):
    def request_samples(prompt, sample_count, **options):
        bot = run_steps(prompt, model="m")
        bot.samples(sample_count, **options)
        return requests_reply and bot.assistant()

    collect_misses(request_samples, "a", 1)
    assert collect_misses(request_samples, "a", 2) == ["bot:1 sample 2 new sample"]
    assert collect_misses(request_samples, "a", 1, top_p=0.5) == ["bot:1 sample 1 top_p unset -> 0.5"]
    assert (
        collect_misses(request_samples, "b", 1, top_p=0.5)[0]
        == "bot:1 sample 1 user message changed: [-a-]{+b+}"
    )


async def await_reply(bot):
    return await bot.assistant_async()


@both_apis
def test_offline_miss_reports_cause_and_script_line_number(collect_misses, server, api):
    collect_misses(run_steps, "old|?", api=api)
    configure(mode="offline")
    cause = "user message changed: [-old-]{+new+}"
    get_reply, stream_reply = (lambda bot: bot.assistant()), (lambda bot: [*bot.stream()])
    for request_reply, line_number in [
        (get_reply, get_reply.__code__.co_firstlineno),
        (stream_reply, stream_reply.__code__.co_firstlineno),
        (lambda bot: asyncio.run(await_reply(bot)), await_reply.__code__.co_firstlineno + 1),
    ]:
        with pytest.raises(NotRecorded) as caught:
            collect_misses(request_reply, run_steps("new", api=api))
        first_line = str(caught.value).splitlines()[0]
        assert first_line == f"bot:1 is not recorded (test_miss_explanations.py:{line_number}): {cause}"
    configure(mode=None)
    assert collect_misses(run_steps, "new|?", api=api) == [f"bot:1 {cause}"]


@pytest.mark.slow
def test_miss_explanation_cost_is_independent_of_turn_and_line_count(collect_misses):
    def count_explanation_steps(size):
        prefix, trace_events = "a|=b|" * size, []

        def record_lines():
            for number in range(size):
                run_steps(f"{prefix}old {number}|=ok")

        def trace_step(*_):
            trace_events.append(1)
            return trace_step

        configure(mode=None)
        collect_misses(record_lines)
        configure(mode="offline")
        bot = run_steps(f"{prefix}new 1")
        for tracer in (None, trace_step):  # the first miss indexes the transcript
            with pytest.raises(NotRecorded, match="old"):
                sys.settrace(tracer)
                bot.assistant()
            sys.settrace(None)
        return len(trace_events)

    assert count_explanation_steps(40) < count_explanation_steps(2) + 40
