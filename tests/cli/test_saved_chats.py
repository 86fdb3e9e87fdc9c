"""Saved chats (`Thread`), through the library, piped `chatscript chat` and `chatscript ask`."""

import json

import pytest
from support.fake import Answer, Failure
from support.tool_calls import build_tool_call

from chatscript import ConfigError, ModelError
from chatscript.cli.chat.saved_chat import SavedChat
from chatscript.core.history import ASSISTANT_ASIDE, MODEL_ASIDE
from chatscript.tools.assistants import assistants_file

pytestmark = pytest.mark.usefixtures("any_model")

ASSISTANTS_YAML = """
    poet:
      system: Rhyme.
      tools: [list_assistants, swap_assistant]
    critic:
      system: Carp.
      model: critic-model
"""


@pytest.fixture
def in_process_project(in_process_project):
    """The in-process project, with the assistants `poet` and `critic` in assistants.yaml."""
    in_process_project.write("assistants.yaml", ASSISTANTS_YAML)
    return in_process_project


def send_messages(name, *texts):
    """Open thread `name`, run one turn for each of `texts`, and return the thread."""
    thread = SavedChat.open(name)
    for text in texts:
        thread.user(text)
        thread.generate_reply()
    return thread


def get_message_contents(thread):
    return [message.content for message in thread.messages]


def test_user_message_is_saved_before_request(in_process_project):
    in_process_project.server.script(
        lambda request: str("first words" in in_process_project.get_transcript_path("t").read_text())
    )
    assert get_message_contents(send_messages("t", "first words")) == ["first words", "True"]


def test_open_and_choose_write_no_files(in_process_project):
    SavedChat.open("t").set_choice(MODEL_ASIDE, "m")
    assert not in_process_project.conversations.exists()


def test_undo_persists_after_reopening_and_keeps_undone_turn_in_transcript(in_process_project):
    thread = send_messages("t", "one", "two")
    thread.set_choice(MODEL_ASIDE, "later")
    assert thread.undo_turn().content == "two"
    thread = SavedChat.open("t")
    assert (
        get_message_contents(thread) == ["one", "reply 1 to one"]
        and thread.get_choice(MODEL_ASIDE) == "later"
    )
    thread.undo_turn()
    assert get_message_contents(SavedChat.open("t")) == []
    assert "reply 2 to two" in in_process_project.get_transcript_path("t").read_text()
    with pytest.raises(ConfigError, match="nothing to undo"):
        SavedChat.open("t").undo_turn()


def test_retry_records_new_take_after_failed_retry(in_process_project):
    thread = send_messages("t", "one")
    in_process_project.server.script(Failure(400, "no"))
    with pytest.raises(ModelError):
        thread.retry_turn()
    assert thread.retry_turn() == "reply 3 to one"
    assert get_message_contents(SavedChat.open("t")) == ["one", "reply 3 to one"]
    assert "reply 1 to one" in in_process_project.get_transcript_path("t").read_text()


def test_retry_resumes_after_tool_call_that_preceded_failure(in_process_project):
    thread = SavedChat.open("t")
    thread.set_choice(ASSISTANT_ASIDE, "poet")
    in_process_project.server.script(
        build_tool_call("swap_assistant", name="critic"), Failure(400, "no"), "Bye."
    )
    thread.user("Swap.")
    with pytest.raises(ModelError):
        thread.generate_reply()
    assert thread.get_choice(ASSISTANT_ASIDE) == "poet"
    assert thread.retry_turn() == "Bye." and len(in_process_project.server.requests) == 3
    assert thread.get_choice(ASSISTANT_ASIDE) == "critic"


def test_new_message_replaces_unanswered_message(in_process_project):
    SavedChat.open("t").user("too long")
    send_messages("t", "short")
    assert in_process_project.server.requests[0].messages == [("user", "short")]
    assert "too long" in in_process_project.get_transcript_path("t").read_text()


def test_assistant_swap_applies_from_next_turn_and_supports_undo_and_replay(in_process_project):
    server, thread = in_process_project.server, SavedChat.open("t")
    thread.set_choice(ASSISTANT_ASIDE, "poet")
    server.script(
        build_tool_call("swap_assistant", name="nobody"),
        build_tool_call("swap_assistant", name="critic"),
        "Bye.",
    )
    thread.user("Swap.")
    thread.generate_reply()
    assert "there are: poet, critic" in server.requests[1].messages[-1][1]
    assert server.requests[-1].messages[0] == ("system", "Rhyme.")
    thread.undo_turn()
    assert thread.get_choice(ASSISTANT_ASIDE) == "poet"
    assert send_messages("t", "Swap.").last.replayed
    send_messages("t", "Well?")
    last_request = server.requests[-1]
    assert (last_request.messages[0], last_request.body["model"]) == (("system", "Carp."), "critic-model")
    assert "tools" not in last_request.body


def test_list_assistants_tool_returns_system_prompts_and_is_not_restored_on_reopening(in_process_project):
    in_process_project.server.script(build_tool_call("list_assistants"))
    thread = SavedChat.open("t")
    thread.extra_tools = ["list_assistants"]
    thread.user("Who?")
    thread.generate_reply()
    assert json.loads(in_process_project.server.requests[-1].messages[-1][1]) == {
        "poet": "Rhyme.",
        "critic": "Carp.",
    }
    send_messages("t", "Again")  # a tool named in the transcript is not enabled on reopening
    assert "tools" not in in_process_project.server.requests[-1].body


def test_chosen_model_overrides_assistant_model_until_unset(in_process_project):
    send_messages("t", "one").set_choice(ASSISTANT_ASIDE, "critic")
    for setting, name in ((MODEL_ASIDE, "mine"), (MODEL_ASIDE, ""), (ASSISTANT_ASIDE, "")):
        SavedChat.open("t").set_choice(setting, name)
        send_messages("t", "more")
    models = [request.body["model"] for request in in_process_project.server.requests]
    assert models == ["any-model", "mine", "critic-model", "any-model"]
    assert in_process_project.server.requests[-1].messages[0] == ("user", "one")


def test_thread_continues_after_its_assistant_is_removed(in_process_project):
    thread = SavedChat.open("t")
    thread.set_choice(ASSISTANT_ASIDE, "critic")
    thread.user("one")
    assistants_file.remove_entry("critic")
    assert SavedChat.open("t").retry_turn() == "reply 1 to one"


@pytest.mark.slow
def test_opening_script_conversation_forks_it_with_its_settings(in_process_project):
    in_process_project.run(
        "bot = Conversation('bot', model='theirs', temperature=0.5); bot.user('one'); bot.assistant()"
    )
    thread = send_messages("bot", "two")
    assert (thread.name, thread.forked_from, SavedChat.open("bot").name) == ("bot-chat", "bot", "bot-chat-2")
    thread.save_assistant_tools(["read_file"])
    send_messages("bot-chat", "three")
    body = in_process_project.server.requests[-1].body
    assert (body["model"], body["temperature"], len(body["messages"])) == ("theirs", 0.5, 5)
    assert body["tools"][0]["function"]["name"] == "read_file"
    assert SavedChat.open("other").tools == []


def test_fork_is_saved_and_rejects_existing_name(in_process_project):
    thread = send_messages("t", "one")
    thread.set_choice(MODEL_ASIDE, "m")
    fork = SavedChat.open(thread.fork().name)
    assert (fork.name, get_message_contents(fork), fork.get_choice(MODEL_ASIDE)) == (
        "t-fork",
        get_message_contents(thread),
        "m",
    )
    with pytest.raises(ConfigError, match="already a conversation"):
        fork.fork("t")


def test_script_with_same_conversation_name_keeps_typed_messages(project):
    project.chatscript("chat", "t", input="typed by hand\n")
    project.run("t = Conversation('t'); t.user('scripted'); t.assistant()")
    project.chatscript("chat", "t", input="more\n")
    assert [text for _, text in project.server.requests[-1].messages][::2] == ["typed by hand", "more"]
    assert "scripted" in project.get_transcript_path("t").read_text()


def test_piped_lines_are_sent_as_messages_until_first_failure(project):
    project.server.script("a\n**b**", "c", "d", Failure(400, "no good"))
    result = project.chatscript("chat", "t", input="tool\n\n//help\n/etc/hosts?\nfails\nnever\n", status=1)
    assert result.stdout == "a\n**b**\nc\nd\n" and "no good" in result.stderr
    assert [request.prompt for request in project.server.requests] == [
        "tool",
        "/help",
        "/etc/hosts?",
        "fails",
    ]
    assert project.chatscript("chat", "t", input="/retry\n/quit\nnever\n").stdout == "reply 5 to fails\n"


@pytest.mark.parametrize(
    ("input_line", "expected_error"),
    [("/retyr", "'/retry'"), ("/tools run_shell", "--yes"), ("/thread", "terminal"), ("/undo it", "//")],
)
def test_invalid_piped_command_exits_with_2_and_writes_no_files(project, input_line, expected_error):
    assert expected_error in project.chatscript("chat", input=f"{input_line}\n", status=2).stderr
    assert not list(project.path.iterdir())


def test_script_command_exports_script_that_replays(project):
    project.write("assistants.yaml", ASSISTANTS_YAML)
    project.write("my notes.txt", "Notes.")
    project.server.script(Failure(400, "no"), build_tool_call("swap_assistant", name="critic"), "Bye.")
    project.chatscript("chat", "t", "--assistant", "poet", input="fails\n", status=1)
    input_lines = ["Swap.", "oops", "/undo", "/model m", "/attach 'my notes.txt'", '"""); 1/0 #', "/retry"]
    result = project.chatscript("chat", "t", "--yes", input="\n".join([*input_lines, "/script t.py"]))
    assert "Notes." in project.server.requests[-1].prompt
    replay = project.chatscript("run", "t.py")
    assert replay.requests == 0 and result.stdout.splitlines()[-1] in replay.stdout + replay.stderr
    assert "--yes" in project.chatscript("chat", "t", input="/script t.py", status=2).stderr


def test_ask_sends_new_request_and_saves_reply_in_state_directory(project, tmp_path):
    project.env["XDG_STATE_HOME"] = str(tmp_path / "state")
    first_result = project.chatscript("ask", "Why?", "--system", "Be brief.", input="a log\n")
    assert (first_result.stdout, first_result.stderr) == ("reply 1 to Why?\n\na log\n", "")
    assert project.server.requests[0].messages[0] == ("system", "Be brief.")
    data = json.loads(project.chatscript("ask", "--json", input="Why?").stdout)
    assert (data["text"], data["usage"]["output_tokens"]) == ("reply 2 to Why?", 5)
    assert not list(project.path.iterdir())
    assert (tmp_path / "state/chatscript").stat().st_mode & 0o077 == 0
    assert (
        "reply 2" in project.chatscript("show", data["thread"], "--dir", tmp_path / "state/chatscript").stdout
    )


def test_ask_with_thread_option_continues_thread(project):
    project.write("a.txt", "Attached.")
    project.chatscript("ask", "one", "--thread", "t", "--system", "Be brief.", "--attach", "a.txt")
    project.server.script(Answer("no", finish="refusal"))
    assert project.chatscript("ask", "two", "--thread", "t", "--system", "Be brief.", status=1).stdout == ""
    messages = project.server.requests[-1].messages
    assert [role for role, _ in messages] == ["system", "user", "assistant", "user"]
    assert "Attached." in messages[1][1]
    assert project.chatscript("ask", "x", "--thread", "t", "--max-requests", "0", status=3).requests == 0
    assert "Give a question" in project.chatscript("ask", status=2).stderr


def test_memory_note_is_never_read_as_chosen_model(project):
    source = """
        class Notes:
            def prepare(self, context):
                context.note(LABEL, "planted")
        bot = Conversation("bot", model="real", memory=[Notes()])
        bot.user("a")
        bot.assistant()
    """
    assert "note() takes a label" in project.run(source.replace("LABEL", repr(MODEL_ASIDE)), status=2).stderr
    project.run(source.replace("LABEL", "'weather'"))
    transcript = project.get_transcript_path("bot")
    transcript.write_text(transcript.read_text().replace("aside: weather", f"aside: {MODEL_ASIDE}"))
    project.chatscript("ask", "b", "--thread", "bot")
    assert project.server.requests[-1].body["model"] == "real"


def test_exported_script_of_file_editing_chat_makes_no_request_and_no_write(project):
    notes = project.write("notes.txt", "old")
    write_call = build_tool_call("write_file", path="notes.txt", text="new")
    project.server.script(build_tool_call("read_file", path="notes.txt"), write_call, "Done.", "Welcome.")
    input_lines = "Edit it.\nThanks.\n/script t.py\n"
    project.chatscript("chat", "t", "--yes", "--tools", "read_file,write_file", input=input_lines)
    assert notes.read_text() == "new" and "Written out" not in (project.path / "t.py").read_text()
    for text in ("new", "edited since"):
        notes.write_text(text)
        result = project.chatscript("run", "t.py", "--yes")
        assert (result.stdout, result.requests, notes.read_text()) == ("Done.\nWelcome.\n", 0, text)
