"""`chatscript list` and `chatscript show`."""

import json
import os
import subprocess

import pytest
from markdown_it import MarkdownIt
from support.project import CHATSCRIPT

POET_SCRIPT = """
    poet = Conversation("poet", model="small")
    poet.system("Be brief.")
    poet.user("Fog?")
    poet.assistant()
    poet.user("Rain?")
    poet.assistant("Wet.")
    for prompt in "ab":
        vote = Conversation("votes/first")
        vote.user(prompt)
        vote.assistant("yes")
"""


def record_scripted_replies(project, name, *replies):
    """Record conversation `name` with one scripted turn for each of `replies`."""
    turns = "".join(f"bot.user('next')\nbot.assistant({reply!r})\n" for reply in replies)
    project.run(f"bot = Conversation({name!r})\n{turns}")


def test_list_and_show_render_each_format_in_project_and_clone(project):
    project.run(POET_SCRIPT)
    for checkout in (project, project.clone()):
        rows = [row.split() for row in checkout.chatscript("list").stdout.splitlines()]
        assert [row[:3] for row in rows[1:]] == [["poet", "1", "2"], ["votes/first", "2", "2"]]
        assert rows[1][-1] == "small"
        text = checkout.chatscript("show", "poet").stdout
        assert "system:\nBe brief.\n\nuser:\nFog?\n\nassistant (turn 1):\nreply 1 to Fog?" in text
        assert text.endswith("assistant (turn 2, scripted):\nWet.\n")
    markdown = project.chatscript("show", "votes/first", "--format", "md").stdout
    assert markdown.startswith("# votes/first#1\n\n## user\n\n> a\n") and "# votes/first#2" in markdown
    (line,) = json.loads(project.chatscript("show", "poet", "--format", "json").stdout)["lines"]
    reply = line["messages"][2]
    assert (reply["role"], reply["content"], reply["turn"]) == ("assistant", "reply 1 to Fog?", 1)
    assert reply["usage"]["output_tokens"] == 5


def test_list_without_conversations_prints_hint_and_creates_no_directory(project):
    list_result = project.chatscript("list")
    assert not list_result.stdout and "chatscript run FILE" in list_result.stderr
    assert "no conversation 'poet'" in project.chatscript("show", "poet", status=2).stderr
    assert not project.conversations.exists()


def test_list_reports_damaged_transcript_and_lists_valid_ones(project):
    record_scripted_replies(project, "poet", "Fog.")
    project.write("conversations/Broken.yaml", "format: [")
    list_result = project.chatscript("list", status=2)
    assert "poet" in list_result.stdout and "Broken.yaml" in list_result.stderr
    assert "Did you mean 'poet'" in project.chatscript("show", "poem", status=2).stderr


def test_control_characters_are_escaped_in_c_locale_and_preserved_in_json(project):
    name, reply = "a\x1b[2J\nb", "雾 \x1b]0;owned\x07 \ud800\r\n"
    record_scripted_replies(project, name, reply)
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for args in (["list"], ["show", name], ["show", name, "--format", "md"]):
        out = project.chatscript(*args, env=env).stdout
        assert r"a\x1b" in out and "\x1b" not in out
    data = json.loads(project.chatscript("show", name, "--format", "json", env=env).stdout)
    assert (data["name"], data["lines"][0]["messages"][1]["content"]) == (name, reply)


def test_markdown_export_neutralizes_html_images_and_unclosed_fences(project):
    replies = ["```\nopen", "<script>x</script> ```", "![a](b.png)", "[1]: source", "**bold** `<b>`"]
    record_scripted_replies(project, "<i>", *replies)
    html = MarkdownIt().render(project.chatscript("show", "<i>", "--format", "md").stdout)
    assert html.count("<h2>") == 2 * len(replies)
    assert not any(tag in html for tag in ("<script", "<img", "<i>"))
    assert "[1]: source" in html and "<strong>bold</strong> <code>&lt;b&gt;</code>" in html


@pytest.mark.parametrize("args", [["list"], ["show", "bot"]])
def test_closed_stdout_pipe_prints_no_error(project, args):
    record_scripted_replies(project, "bot", "short")
    result = run_with_closed_pipe(project, "stdout", *args)
    assert (result.returncode, result.stderr) == (1, b"")


def test_run_completes_when_stderr_pipe_is_closed(project):
    project.write("script.py", "bot = Conversation('bot')\nbot.user('a')\nprint(bot.assistant('b'))")
    result = run_with_closed_pipe(project, "stderr", "run", "script.py")
    assert (result.returncode, result.stdout) == (0, b"b\n")


def run_with_closed_pipe(project, stream_name, *args):
    """Run chatscript with `args`, with `stream_name` connected to a pipe whose read end is closed."""
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    with open(write_fd, "wb") as pipe:
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream_name: pipe}
        env = project.build_environment({"PYTHONUNBUFFERED": None})
        return subprocess.run([CHATSCRIPT, *args], cwd=project.path, env=env, timeout=60, **streams)
