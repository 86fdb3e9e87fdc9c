"""`show --format py`: the exported script replays, and transcript text appears only as literals."""

import ast

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.conversations import read_transcript_lines, replace_in_file, start_conversation
from support.fake import Answer

from chatscript import Conversation
from chatscript.cli.workbench.export.script import export_script
from chatscript.core.messages import Attachment, Entry, Message, Take
from chatscript.replay.listing import require_transcript
from chatscript.replay.transcript.lines import Line

SCRIPT_HEADER = (
    "from chatscript import *\nfrom chatscript.tools import *\nbot = Conversation('bot', model='m')\n"
)
CALCULATOR_CALL = Answer(calls=[("calculator", {"expression": "1+1"})])


def export_and_verify_replay(project, source, name="bot"):
    """Record `source`, export conversation `name`, and return the exported script."""
    recorded = project.run(SCRIPT_HEADER + source)
    script = project.chatscript("show", name, "--format", "py").stdout
    clone, online_clone = project.clone(), project.clone()
    online_clone.env = project.env
    assert clone.chatscript("show", name, "--format", "py").stdout == script
    # The script must print the same output with no request: online, offline and in both clones.
    for checkout, flags in ((project, ()), (project, ("--offline",)), (clone, ()), (online_clone, ())):
        result = checkout.run(script, *flags)
        assert (result.stdout, result.requests) == (recorded.stdout, 0), script
    return script


def test_export_replays_settings_assistants_tools_memory_attachments_and_schemas(preloaded_project, server):
    preloaded_project.write("notes.txt", "A note.")
    server.script("one", "two", CALCULATOR_CALL, "2", '{"value": [1]}')
    script = export_and_verify_replay(
        preloaded_project,
        """
bot.system('Be "brief".\\n  Really. \\n')
bot.user("a", attach=["notes.txt", "notes.txt"]); print(bot.assistant(temperature=0.5))
bot.user("b"); print(bot.assistant(model="other", extra={"user": "me"}))
bot.use(Assistant("sums", "Add.", tools=[calculator], memory=[Window(messages=2)]))
bot.user("c"); print(bot.assistant())
bot.user("d"); print({"value": bot.extract(list[int])})
bot.user("e"); print(bot.assistant("mine"))
bot.use(Assistant("plain"))
bot.user("f"); bot.assistant(); bot.rewind(5)
bot.user("g"); print(bot.assistant())
""",
    )
    assert "Written out" not in script and script.count("chat.use(") == 2
    assert f'#   the server "{server.url}"' in script and "#   the tool calculator" in script


def test_export_replays_read_file_turn_and_later_turns(preloaded_project, server):
    preloaded_project.write("notes.txt", "A note.")
    server.script(Answer(calls=[("read_file", {"path": "notes.txt"})]))
    turns_source = "for text in 'ab': bot.user(text); print(bot.assistant())"
    script = export_and_verify_replay(
        preloaded_project, f"bot = Conversation('bot', model='m', tools=[read_file])\n{turns_source}"
    )
    assert script.count("print(chat.assistant())") == 2


def test_export_replays_summaries(preloaded_project):
    turns_source = (
        "for text in 'abc': bot.user(text * 60); print(bot.assistant(memory=[Summary(after_tokens=40)]))"
    )
    assert "Written out" not in export_and_verify_replay(preloaded_project, turns_source)
    assert "summary of turns" in preloaded_project.get_transcript_path("bot").read_text()


def test_export_includes_knowledge_paths_of_saved_assistant(preloaded_project):
    preloaded_project.write("docs/a.md", "Fog is a cloud.")
    preloaded_project.write("assistants.yaml", "guide: {memory: [knowledge: docs, recall: notes]}")
    script = export_and_verify_replay(
        preloaded_project, "bot.use(Assistant.load('guide')); bot.user('Fog?'); print(bot.assistant())"
    )
    assert 'Knowledge(paths="docs")' in script and "Written out" not in script


def test_export_of_fork_inlines_inherited_replies_and_replays_later_turns(preloaded_project):
    source = "bot.user('a'); print(bot.assistant())\nf = bot.fork('f'); f.user('b'); print(f.assistant())"
    script = export_and_verify_replay(preloaded_project, source, "f")
    assert 'fork from "bot".\nprint(chat.assistant("reply 1 to a"))' in script
    assert script.endswith("print(chat.assistant())\n")


def test_export_replays_denied_call_and_inlines_reply_that_used_custom_tool(preloaded_project, server):
    server.script(
        Answer(calls=[("run_shell", {"command": "true"})]), "denied", Answer(calls=[("f", {})]), "1"
    )
    script = export_and_verify_replay(
        preloaded_project,
        "def f() -> int: return 1\n"
        "bot.user('a'); print(bot.assistant(tools=[run_shell]))\n"
        "bot.user('b'); print(bot.assistant(tools=[f]))",
    )
    assert "cannot name a tool" in script and "tools=[run_shell]" in script


def test_running_exported_script_keeps_typed_lines(preloaded_project):
    preloaded_project.run(
        SCRIPT_HEADER + "bot.user('a'); bot.assistant(); bot.rewind(0); bot.user('b'); bot.assistant()"
    )
    for _ in range(2):
        replace_in_file(
            preloaded_project.get_transcript_path("bot"), "\n- messages:", "\n- typed: true\n  messages:"
        )
    script = preloaded_project.chatscript("show", "bot", "--format", "py").stdout
    assert preloaded_project.run(script + "chat.user('c'); chat.assistant()").requests == 1
    assert read_transcript_lines(preloaded_project) == [["a"], ["b"], ["b", "c"]]
    assert preloaded_project.chatscript("show", "bot", "--format", "py").stdout == script


def test_export_replays_current_take_and_inlines_replaced_take(in_process_project):
    for _ in range(2):
        start_conversation().assistant(overwrite=True)
    transcript = require_transcript("bot")
    replaced_script, current_script = (export_script(transcript, [line]) for line in transcript.list_lines())
    assert 'replaced it.\nprint(chat.assistant("reply 1 to hi"))' in replaced_script
    assert current_script.endswith("print(chat.assistant())")


def test_export_omits_password_in_base_url(in_process_project, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url.replace("//", "//me:s3cret@"))
    start_conversation().assistant()
    script = export_script(transcript := require_transcript("bot"), transcript.list_lines())
    assert "base_url" not in script and script.endswith("print(chat.assistant())")


TEXT_FRAGMENTS = [
    *"\"'\\\n\r\0\t\x0c\x1b\u2028\u202e\ud800é {}#)",
    '"""',
    "'''",
    "boom()",
    "coding: utf-7",
    "\\N{",
]
TEXT_STRATEGY = st.lists(st.sampled_from(TEXT_FRAGMENTS), min_size=1, max_size=8).map("".join)


@pytest.mark.slow
@pytest.mark.parametrize("scripted", [False, True])
@settings(max_examples=100)
@given(text=TEXT_STRATEGY)
@example(text='a\n""')
def test_export_quotes_arbitrary_text_as_literal_in_every_field(in_process_project, scripted, text):
    Conversation("bot").assistant("made")
    transcript = require_transcript("bot")
    keyed_settings = {
        **dict.fromkeys(("model", "assistant", "instructions", text), text),
        "extra": {text: [text]},
        "tools": [{"name": text}, {"saved": text}, {"type": text}, text, {"name": "run_shell"}],
        "memory": [text, f"Recall({text!a})", f"Window(messages={text})", "Window(messages=boom())"],
    }
    take = Take(text, source="scripted" if scripted else "model").with_id()
    question = Message("user", text, attachments=(Attachment(text, "0" * 32 + ".png"),))
    reply = Entry.from_take("assistant", "0" * 32, take, keyed_settings)._replace(origin=text)
    transcript.file.name = text
    script = export_script(transcript, [Line([Entry(question), reply])])
    transcript.file.name = "bot"

    assert script.replace("\n", "").isprintable() and " \n" not in script and "run_shell" not in script
    calls = {
        ast.unparse(node.func): node
        for node in ast.walk(ast.parse(script.encode()))
        if isinstance(node, ast.Call)
    }
    assert calls.keys() <= {
        *("configure", "Conversation", "Assistant", "Recall", "print"),
        *("chat.use", "chat.user", "chat.assistant"),
    }
    for name in ("Conversation", "Assistant", "chat.user", "chat.assistant"):
        assert calls[name].args[0].value == text


@pytest.mark.parametrize(
    "keyed_settings",
    [
        {"tools": 1},
        {"base_url": "x"},
        {"schema": "x"},
        {"schema": {"type": 1}},
        {"assistant": [], "seed": "x"},
    ],
)
def test_export_with_invalid_settings_produces_runnable_script(in_process_project, capsys, keyed_settings):
    start_conversation().assistant()
    transcript = require_transcript("bot")
    question, reply = transcript.list_lines()[0].entries
    exec(export_script(transcript, [Line([question, reply._replace(settings=keyed_settings)])]), {})
    assert capsys.readouterr().out == "reply 1 to hi\n" and len(in_process_project.server.requests) == 1
