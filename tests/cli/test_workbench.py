"""References, `--redo`, `takes`, `pick`, `log`, `diff` and completion."""

import json
import shlex
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.conversations import build_chat_script, read_transcript_lines, replace_in_file
from support.fake import Answer
from support.project import require_program
from support.terminal import Terminal

from chatscript.core.diffing import diff_words

TWO_LINE_SCRIPT = """
    for topic in ("fog", "rain"):
        bot = Conversation("bot")
        for prompt in ("hello", topic, "more"):
            bot.user(prompt)
            print(bot.assistant())
"""


def build_scripted_turn(text, name="bot", prompt="hi", **options):
    """Return script source in which conversation `name` answers `prompt` with scripted reply `text`."""
    return f"bot = Conversation({name!r}, **{options})\nbot.user({prompt!r})\nbot.assistant({text!r})\n"


def test_pick_switches_between_redone_takes_without_requests(project):
    script = build_chat_script("a", "b", "c")
    first = project.run(script)
    second = project.run(script, "--redo", "bot:2")
    assert second.requests == 2 and "never reached" not in second.stderr
    takes_output = project.chatscript("takes", "bot:2").stdout
    assert (
        takes_output.index("  take 1")
        < takes_output.index("reply 2 to b")
        < takes_output.index("* take 2 (current)")
    )
    assert "10 in, 5 out" in takes_output
    for take, run in (("1", first), ("2", second)):
        assert "1 turn after it" in project.chatscript("pick", "bot:2", take).stdout
        assert project.clone().run(script).stdout == run.stdout
        replay = project.run(script)
        assert (replay.stdout, replay.requests) == (run.stdout, 0)
    assert "takes 1 to 2" in project.chatscript("pick", "bot:2", "3", status=2).stderr
    assert "several takes: 2." in project.chatscript("takes", "bot", status=2).stderr
    assert "Use bot:2" in project.chatscript("pick", "bot@1:2", "1", status=2).stderr


def test_redo_and_pick_on_one_line_leave_other_line_unchanged(project):
    first = project.run(TWO_LINE_SCRIPT)
    stderr = project.run(TWO_LINE_SCRIPT, "--redo", "bot:2", status=2)
    assert "bot#1:2  fog" in stderr.stderr and "bot#2:2  rain" in stderr.stderr and not stderr.stdout
    assert project.run(TWO_LINE_SCRIPT, "--redo", "bot#1:2").requests == 2
    project.chatscript("pick", "bot#1:2", "1")
    assert project.clone().run(TWO_LINE_SCRIPT).stdout == first.stdout
    assert project.run(TWO_LINE_SCRIPT, "--redo", "bot:1").requests == 5
    project.chatscript("pick", "bot:1", "1")
    assert [prompts[1] for prompts in read_transcript_lines(project)] == ["fog", "rain"]
    assert project.clone().run(TWO_LINE_SCRIPT).stdout == first.stdout


def test_pick_restores_later_turns_of_latest_script(project):
    first = project.run(build_chat_script("a", "b"))
    project.run(build_chat_script("a", "edited"))
    project.run(build_chat_script("a", "b"), "--redo", "bot:1")
    project.chatscript("pick", "bot:1", "1")
    assert project.clone().run(build_chat_script("a", "b")).stdout == first.stdout


def test_pick_stops_restoring_at_take_that_is_no_longer_current(project):
    project.run(build_chat_script("a", "b", "c"))
    project.run(build_chat_script("a", "b"), "--redo", "bot:2")
    expected_lines = read_transcript_lines(project, "assistant")
    project.run(build_chat_script("a", "b", "c"), "--redo", "bot:1")
    project.chatscript("pick", "bot:1", "1")
    assert read_transcript_lines(project, "assistant") == expected_lines


def test_pick_of_one_sample_leaves_other_samples_unchanged(project):
    script = "bot = Conversation('bot')\nbot.user('a')\nprint(*bot.samples(2), sep='\\n')"
    first = project.run(script).stdout.splitlines()
    second = project.run(script, "--redo", "bot").stdout.splitlines()
    project.chatscript("pick", "bot:1", "1")
    assert project.clone().run(script).stdout.splitlines() == [first[0], second[1]]


def test_refused_redo_is_listed_and_pick_restores_earlier_take(project, server):
    original_run = project.run(build_chat_script("a", "b"))
    server.script(Answer("No.", finish="refusal"))
    project.run(build_chat_script("a", "b"), "--redo", "bot:1", status=1)
    assert "ended by refusal" in project.chatscript("takes", "bot#2:1").stdout
    project.chatscript("pick", "bot#2:1", "1")
    assert project.clone().run(build_chat_script("a", "b")).stdout == original_run.stdout


def test_pick_in_multi_step_turn_selects_first_differing_step(project, server):
    script = """
        def add(a: int, b: int):
            return a + b
        bot = Conversation("bot", tools=[add], model="small")
        bot.user("sum")
        print(bot.assistant())
    """
    server.script(Answer(calls=[("add", {"a": 1, "b": 2})]), "three")
    server.script(Answer(calls=[("add", {"a": 2, "b": 2})]), "four")
    project.run(script)
    assert project.run(script, "--redo", "bot:1").stdout == "four\n"
    assert project.chatscript("takes", "bot:1").stdout.count("calls add") == 2
    project.chatscript("pick", "bot:1", "1")
    assert project.clone().run(script).stdout == "three\n"


def test_pick_reports_conflict_with_scripted_reply(project):
    project.run(build_chat_script("hi"))
    project.run(build_scripted_turn("mine"))
    assert "The script writes bot:1" in project.chatscript("pick", "bot", "1", status=2).stderr
    project.run(build_scripted_turn("mine").replace("'mine'", "'pinned', overwrite=True"))
    assert "its text wins" in project.chatscript("pick", "bot", "1").stdout
    assert project.clone().run(build_chat_script("hi")).stdout == "reply 1 to hi\n"


def test_pick_keeps_typed_lines(project):
    project.run(build_chat_script("a"))
    project.run(build_chat_script("a", "b"), "--redo", "bot:1")
    replace_in_file(project.get_transcript_path("bot"), "- messages:", "- typed: true\n  messages:")
    project.chatscript("pick", "bot:1", "1")
    assert read_transcript_lines(project, "assistant") == [["reply 2 to a", "reply 3 to b"], ["reply 1 to a"]]
    assert project.get_transcript_path("bot").read_text().count("typed: true") == 2


def test_redo_and_pick_apply_to_once_values(project):
    script = "import os\nfrom chatscript import once\nprint(once('Luck', lambda: os.urandom(8).hex()))"
    first = project.run(script).stdout
    assert project.run(script, "--redo", "Luck").stdout != first
    project.chatscript("pick", "Luck", "1")
    assert project.clone().run(script).stdout == first
    assert "Did you mean 'Luck'" in project.run(script, "--redo", "Lucky", status=2).stderr


def test_redo_is_validated_before_run_and_warns_if_turn_is_not_reached(project):
    project.run(build_scripted_turn("x") + "bot.fork('twin')")
    for args, expected_error in [
        (["bot", "--offline"], "offline mode"),
        (["bot", "--live"], "live mode"),
        (["bot:2"], "only turn 1"),
        (["twin:1"], "Use bot:1"),
    ]:
        result = project.run("print('ran')", "--redo", *args, status=2)
        assert expected_error in result.stderr and not result.stdout
    assert "never reached bot:1" in project.run("", "--redo", "bot:1", "-q").stderr


def test_references_combine_line_version_and_turn_and_prefer_existing_name(project):
    project.run(
        build_scripted_turn("one")
        + build_scripted_turn("odd", "bot:1")
        + "bot.user('on')\nbot.assistant('odder')"
    )
    project.run(build_scripted_turn("two") + build_scripted_turn("three", prompt="other"))
    for reference, text in [
        ("bot:1", "odder"),
        ("bot:1:1", "odd"),
        ("bot@1:1", "one"),
        ("bot#2@2:1", "three"),
    ]:
        assert project.chatscript("show", reference).stdout.endswith(f":\n{text}\n")
    (line,) = json.loads(project.chatscript("show", "bot:1:2", "--format", "json").stdout)["lines"]
    assert [(message["turn"], message["content"]) for message in line["messages"]] == [
        (2, "on"),
        (2, "odder"),
    ]
    for reference, hint in [("bto#1", "mean 'bot'"), ("bot#3", "lines 1 to 2"), ("bot@0", "versions 1 to 2")]:
        assert hint in project.chatscript("show", reference, status=2).stderr


def test_log_lists_versions_and_diff_shows_changes(project):
    project.run(build_scripted_turn("The fog is grey.", temperature=0.2))
    assert "no version before 1" in project.chatscript("diff", "bot", status=2).stderr
    extra_turn = "bot.user('more')\nbot.assistant('\\x1b[2J')\n"
    project.run(
        build_scripted_turn("The fog is white.", temperature=0.7)
        + extra_turn
        + build_scripted_turn("The fog is white.", "other", "ho")
    )
    assert [
        text_line.split()[0] for text_line in project.chatscript("log", "bot").stdout.splitlines()[1:]
    ] == [
        "bot@2",
        "bot@1",
    ]
    diff = project.chatscript("diff", "bot").stdout
    assert "temperature 0.2 -> 0.7" in diff and "The fog is [-grey-]{+white+}." in diff
    assert "turn 2 added" in diff and r"{+\x1b[2J+}" in diff
    assert project.chatscript("diff", "bot@1", "bot@2").stdout == diff
    assert "turn 1" not in project.chatscript("diff", "bot:2").stdout
    assert "user: [-hi-]{+ho+}" in project.chatscript("diff", "bot", "other").stdout
    assert "No difference" in project.chatscript("diff", "bot", "bot@2").stdout
    with Terminal(project, "diff", "bot") as terminal:
        assert "[-" not in terminal.finish() and b"\x1b[2J" not in terminal.raw
        assert (terminal.get_style("grey").fg, terminal.get_style("white").fg) == ("red", "green")


def test_diff_reports_only_inserted_turn(project):
    for prompts in ("ac", "abc"):
        project.run(f"bot = Conversation('bot')\nfor p in {prompts!r}:\n bot.user(p)\n bot.assistant(p * 2)")
    assert [
        text_line for text_line in project.chatscript("diff", "bot").stdout.split("\n") if "turn" in text_line
    ] == ["turn 2 added"]


FRAGMENT_LISTS = st.lists(
    st.sampled_from(["fog ", "rain ", "a", "\n", "é.", " ", "sea mist at dawn "]), max_size=60
)


@given(FRAGMENT_LISTS.map("".join), FRAGMENT_LISTS.map("".join))
def test_word_diff_reconstructs_both_texts(old, new):
    chunks = list(diff_words(old, new))
    assert "".join(text for kind, text in chunks if kind != "+") == old
    assert "".join(text for kind, text in chunks if kind != "-") == new


@pytest.mark.parametrize("command_line", ["show p", "cache forget p", "run script.py --redo p"])
def test_bash_completes_conversation_names(project, command_line):
    project.run("".join(build_scripted_turn("x", name) for name in ("poet", "p/Two", "p$(x)", "other")))
    project.write("conversations/Pbroken.yaml", "format: [")
    commands = f"""
        PATH={shlex.quote(str(Path(sys.executable).parent))}:$PATH
        eval "$(_CHATSCRIPT_COMPLETE=bash_source chatscript)"
        COMP_WORDS=(chatscript {command_line}); COMP_CWORD={len(command_line.split())}
        _chatscript_completion chatscript; echo "${{COMPREPLY[@]}}"
    """
    assert project.run_command(require_program("bash"), "-c", commands).stdout == "p/Two poet\n"
