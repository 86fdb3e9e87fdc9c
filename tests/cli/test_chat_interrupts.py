"""The next message after a chat turn that was interrupted between its tool calls and its reply."""

import pytest
from support.fake import Answer, Failure
from support.tool_calls import build_tool_call

from chatscript.cli.chat.saved_chat import SavedChat

pytestmark = pytest.mark.usefixtures("any_model")


def write_note() -> str:
    return "wrote note"


def press_ctrl_c() -> str:
    raise KeyboardInterrupt


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize("attempt_count", [1, 2])
@pytest.mark.parametrize("in_one_reply", [False, True])
def test_request_after_interrupt_includes_task_and_a_result_for_each_tool_call(
    in_process_project, server, api, attempt_count, in_one_reply
):
    if in_one_reply:
        server.script(Answer(calls=[("write_note", {}), ("press_ctrl_c", {})]))
    else:
        server.script(build_tool_call("write_note"), build_tool_call("press_ctrl_c"))
    thread = SavedChat("t", api=api)
    thread.user("Do the task.")
    for _ in range(attempt_count):
        with pytest.raises(KeyboardInterrupt):
            thread.assistant(tools=[write_note, press_ctrl_c])
    thread.user("What did you change?")
    thread.generate_reply()
    messages = server.requests[-1].messages
    assert [text for role, text in messages if role == "user"] == ["Do the task.", "What did you change?"]
    first_result, second_result = (text for role, text in messages if role == "tool")
    assert first_result == "wrote note" and "interrupted" in second_result
    assert messages[-2][0] == "assistant"


def test_steps_of_failed_turn_survive_restart_and_clone(project, server):
    server.script(build_tool_call("calculator", expression="6*7"), Failure(400, "no"))
    project.chatscript("chat", "t", "--tools", "calculator", input="Multiply.\n", status=1)
    project.chatscript("chat", "t", input="What did you get?\n")
    expected = server.requests[-1].messages
    assert expected[0] == ("user", "Multiply.") and ("tool", "42") in expected
    clone = project.clone()
    clone.env = project.env
    clone.chatscript("chat", "t", input="Thanks.\n")
    assert server.requests[-1].messages[: len(expected)] == expected
