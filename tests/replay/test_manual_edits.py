"""Replies that a person has edited in a transcript stay in effect, or their removal is announced."""

import pytest
from support.conversations import build_chat_script, replace_in_file

SCRIPT = build_chat_script(*"abcdefgh")


@pytest.fixture
def edited_project(preloaded_project):
    """A project in which replies 2 and 7 of `SCRIPT` have been edited since the last run."""
    preloaded_project.run(SCRIPT)
    replace_in_file(preloaded_project.get_transcript_path("bot"), "reply 2 to b", "second edited")
    replace_in_file(preloaded_project.get_transcript_path("bot"), "reply 7 to g", "seventh edited")
    return preloaded_project


def test_edits_of_replies_2_and_7_both_hold(edited_project):
    interrupted = edited_project.run(build_chat_script(*"abcd") + "1 / 0", status=1)
    result = edited_project.run(SCRIPT)
    assert result.stdout.splitlines()[1::5] == ["second edited", "seventh edited"]
    assert interrupted.requests + result.requests == 5 and "Warning" not in result.stderr
    assert "edit" not in edited_project.chatscript("cache", "prune", "--yes").stdout
    assert edited_project.clone().run(SCRIPT).stdout == result.stdout


@pytest.mark.parametrize(
    "script",
    [
        SCRIPT.replace("'g'", "'other'"),
        SCRIPT.replace("assistant()", "assistant(model='gpt-6-luna' if prompt == 'g' else None)"),
    ],
    ids=["prompt", "setting"],
)
def test_later_edit_does_not_answer_changed_request(edited_project, script):
    result = edited_project.run(script)
    assert "second edited" in result.stdout
    assert "seventh edited" not in result.stdout and "The edit of bot:7" in result.stderr


def test_edit_left_behind_is_announced_and_can_be_picked(preloaded_project):
    project, script = preloaded_project, build_chat_script(*"Abc")
    project.run(build_chat_script(*"abc"))
    replace_in_file(project.get_transcript_path("bot"), "reply 3 to c", "third edited")
    result = project.run(script)
    assert result.stderr.count("The edit of bot:3") == 1 and "third edited" in result.stderr
    assert "show bot@2" in result.stderr and "third edited" in project.chatscript("show", "bot@2").stdout
    assert "take 2  edited\n    third edited" in project.chatscript("takes", "bot:3").stdout
    assert "edited" not in project.chatscript("takes", "bot:2").stdout
    assert "an edit by hand in bot: third edited" in project.chatscript("cache", "prune", status=2).stdout

    project.chatscript("pick", "bot:3", "2")
    assert project.clone().run(script).stdout == "reply 4 to A\nreply 5 to b\nthird edited\n"
