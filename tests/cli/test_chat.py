"""`chatscript chat`, on a terminal."""

import signal
import threading

import pytest
from support.fake import Answer, Failure
from support.terminal import Terminal
from support.tool_calls import build_tool_call

pytestmark = pytest.mark.usefixtures("any_model")

ASSISTANTS_YAML = "poet:\n  system: Rhyme.\ncritic:\n  system: Carp.\n"


class ChatTerminal(Terminal):
    """A pseudo-terminal that runs `chatscript chat` with `args`."""

    def __init__(self, project, *args):
        # This terminal does not answer cursor position requests (CPR).
        super().__init__(project, "chat", *args, env={"PROMPT_TOOLKIT_NO_CPR": "1"}, rows=40)

    def wait_for_prompt(self):
        self.wait_for("> A message, or /")

    def send_at_prompt(self, keys, expected_text):
        """Wait for the message prompt, send `keys` and Enter, and wait for `expected_text`."""
        self.wait_for_prompt()
        self.send_line(keys, expected_text)

    def send_line(self, keys, expected_text):
        """Send `keys` and Enter immediately, and wait for `expected_text`."""
        self.child.send(f"{keys}\r")
        self.wait_for(expected_text)

    def exit_chat(self):
        """Send EOF at the next prompt, wait for the process to exit, and return the terminal's text."""
        self.wait_for_prompt()
        self.child.sendeof()
        return self.finish()


def test_chat_supports_line_editing_completion_and_persistent_input_history(project):
    server = project.server
    server.script("Some **strong** words \x1b]0;title\x07")
    with ChatTerminal(project, "t", "--model", "mine") as chat:
        chat.send_at_prompt("\x1b[200~/undo\rpasted\x1b[201~\x1b\rmore", "mine: 10 in")
        assert server.requests[0].prompt == "/undo\npasted\nmore"
        assert chat.get_style("strong").bold and chat.text.count("strong") == 1 and not chat.screen.title
        chat.send_at_prompt("thrown away\x03secret", "reply 2 to secret")
        chat.wait_for_prompt()
        chat.child.send("/co")
        chat.wait_for("Show tokens and dollars")
        chat.send_line("\t", "(30 tokens)")
        assert "To go on: chatscript chat t" in chat.exit_chat()
    with ChatTerminal(project, "t") as chat:
        chat.wait_for("reply 2 to secret")
        chat.wait_for_prompt()
        chat.child.send("\x1b[A")
        chat.wait_for("reply 2 to secret\n\n> secret")
        chat.send_line("!", "reply 3 to secret!")
        assert server.requests[-1].body["model"] == "mine"
        chat.exit_chat()
    project.chatscript("cache", "forget", "t", "--yes")
    assert not [path for path in project.path.rglob("*") if path.is_file() and b"secret" in path.read_bytes()]


def test_menus_and_commands_without_slash_switch_assistant_tools_and_thread(project):
    project.write("assistants.yaml", ASSISTANTS_YAML)
    server = project.server
    with ChatTerminal(project) as chat:
        chat.wait_for("(Enter for new):")
        chat.send_line("7", "from 1 to 3")
        chat.send_line("2", "poet | any-model")
        chat.send_at_prompt("first words", "reply 1")
        chat.send_at_prompt("swapA", "Assistant:")
        chat.send_line("2", "Now: critic")
        chat.send_at_prompt("tool", "Tools (such as")
        chat.send_line("1, read_file", "ask_model, read_file? [y/N]")
        chat.send_line("y", "Kept with 'critic'")
        chat.send_at_prompt("two", "reply 2")
        chat.send_at_prompt("/tools none", "no tools? [y/N]")
        chat.send_line("n", "Nothing changed.")
        chat.send_at_prompt("swapT", "Thread (a number")
        assert chat.text.count("first words") == 3  # typed, answered, and in the menu
        chat.send_line("other", "other (new)")
        chat.send_at_prompt("three", "reply 3")
        chat.exit_chat()
    assert [request.messages[0][1] for request in server.requests] == ["Rhyme.", "Carp.", "Carp."]
    assert [len(request.messages) for request in server.requests] == [2, 4, 2]
    assert [len(request.body.get("tools", ())) for request in server.requests] == [0, 2, 2]


def test_chat_continues_after_ctrl_c_and_failed_requests(project):
    server = project.server
    with ChatTerminal(project, "t", "--tools", "run_shell") as chat:
        server.script(lambda request: Answer("Once upon a time, " * 4, pause=0.2, error="overloaded"))
        chat.send_at_prompt("story", "Your message is kept")
        assert "Once upon a time" in chat.text

        request_received = threading.Event()
        server.script(lambda request: request_received.set() or Answer("never", gate=threading.Event()))
        chat.wait_for_prompt()
        chat.child.send("/retry\r")
        assert request_received.wait(60)
        chat.child.sendintr()
        chat.wait_for("Stopped.")

        shell_call = ("run_shell", {"command": "echo > started; sleep 600"})
        server.script(Answer("Let me look.", calls=[shell_call]))
        project.run_command("mkfifo", "started")
        chat.send_at_prompt("work", "Allow it? [y/N]")
        chat.child.send("y\r")
        (project.path / "started").read_text()
        chat.child.sendintr()
        chat.wait_for("Allow it? [y/N] y\nStopped.")
        assert "Let me look." in chat.text

        server.script(Failure(400, "no good"), build_tool_call("run_shell", command="touch made"), "Fine.")
        chat.send_at_prompt("last", "no good")
        chat.send_at_prompt("/retry", "touch made")
        chat.send_line("n", "Fine.")
        assert "tool denied: run_shell" in chat.exit_chat()
    messages = server.requests[-2].messages
    assert [role for role, _ in messages] == ["user", "assistant", "tool", "assistant", "user"]
    assert (messages[0][1], messages[-1][1]) == ("work", "last") and "interrupted" in messages[2][1]
    assert not server.violations and not (project.path / "made").exists()


def test_input_typed_during_reply_is_queued_and_never_approves_a_tool(project):
    request_received, gate = threading.Semaphore(0), threading.Event()
    touch_calls = [("run_shell", {"command": "touch made"})]
    project.server.script(lambda request: request_received.release() or Answer(calls=touch_calls, gate=gate))
    with ChatTerminal(project, "t", "--tools", "run_shell") as chat:
        chat.send_at_prompt("one", "assistant")
        assert request_received.acquire(timeout=60)
        chat.child.send("yes\r")
        gate.set()
        chat.wait_for("Allow it?")
        gate = threading.Event()
        project.server.script(lambda request: request_received.release() or Answer("Fine.", gate=gate))
        chat.send_line("n", "tool denied")
        assert request_received.acquire(timeout=60)
        chat.child.send("ahead\r")
        gate.set()
        chat.wait_for("reply 3 to ahead")
        text = chat.exit_chat()
    assert "yes" not in text and text.count("ahead") == 2 and not (project.path / "made").exists()


def test_typed_message_survives_sigkill(project):
    request_received = threading.Event()
    project.server.script(lambda request: request_received.set() or Answer("never", gate=threading.Event()))
    with ChatTerminal(project, "t") as chat:
        chat.send_at_prompt("precious", "assistant")  # "assistant" is printed before the API client loads
        assert "precious" in project.get_transcript_path("t").read_text()
        assert request_received.wait(60)
        chat.child.kill(signal.SIGKILL)
    with ChatTerminal(project, "t") as chat:
        chat.wait_for("has no reply")
        chat.send_at_prompt("/retry", "reply 2 to precious")


def test_two_terminals_on_one_thread_keep_all_messages(project):
    with ChatTerminal(project, "t") as left_chat, ChatTerminal(project, "t") as right_chat:
        right_chat.wait_for_prompt()
        left_chat.send_at_prompt("left one", "reply 1")
        right_chat.send_at_prompt("right one", "reply 2")
        left_chat.send_at_prompt("left two", "reply 3")
        left_chat.wait_for_prompt()
        right_chat.send_at_prompt("right two", "reply 4")
        right_chat.wait_for_prompt()
        left_chat.send_at_prompt("/thread t", "reply 4 to right two")
        left_chat.exit_chat()
        right_chat.exit_chat()
    show_output = project.clone().chatscript("show", "t").stdout
    assert all(request.prompt in show_output for request in project.server.requests)
    assert show_output.count("== t#") == 2
