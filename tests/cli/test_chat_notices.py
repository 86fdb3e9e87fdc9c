"""What `chatscript chat` prints beside a reply: reasoning, changed tool results and advice on failures."""

import pytest
from support.fake import Answer
from support.terminal import Terminal
from support.tool_calls import build_tool_call

pytestmark = pytest.mark.usefixtures("any_model")


def open_chat(project, *args):
    return Terminal(project, "chat", "t", *args, env={"PROMPT_TOOLKIT_NO_CPR": "1"}, rows=40)


def send_line(terminal, text, expected_output):
    terminal.wait_for("> A message, or /")
    terminal.child.send(f"{text}\r")
    terminal.wait_for(expected_output)


def test_reasoning_is_dimmed_before_a_streamed_and_a_replayed_reply(project):
    project.server.script(Answer("Four", reasoning_text="Adding the twos"))
    with open_chat(project) as terminal:
        send_line(terminal, "2+2?", "10 in")
        send_line(terminal, "/undo", "Took back")
        send_line(terminal, "2+2?", "replayed:")
        assert terminal.text.count("Adding the twos") == terminal.text.count("Adding the twos\nFour") == 2
        assert b"\x1b[2mAdding the twos" in terminal.raw


def test_reasoning_is_not_printed_to_a_pipe(project):
    project.server.script(Answer("Four", reasoning_text="Adding the twos"))
    result = project.chatscript("chat", "t", input="2+2?\n")
    assert result.stdout == "Four\n" and "Adding" not in result.stderr


def test_changed_tool_result_is_printed_with_its_diff(project):
    project.write("stock.txt", "apples")
    project.server.script(build_tool_call("read_file", path="stock.txt"), "Apples.", "Pears.")
    with open_chat(project, "--tools", "read_file", "--yes") as terminal:
        send_line(terminal, "Stock?", "Apples.")
        send_line(terminal, "/undo", "Took back")
        project.write("stock.txt", "pears")
        send_line(terminal, "Stock?", "Pears.")
        assert "the result of tool 'read_file' changed: [-apples-]{+pears+}" in terminal.text


def test_recorded_failure_advises_the_retry_command(project):
    project.server.script(Answer("No", finish="refusal"), "Yes")
    with open_chat(project) as terminal:
        send_line(terminal, "Please?", "Your message is kept")
        assert "with /retry." in terminal.text
        assert "--redo" not in terminal.text and "--retry-failed" not in terminal.text
        send_line(terminal, "/retry", "Yes")
