"""A conversation keeps its directory and its history consistent."""

import multiprocessing
import threading

import pytest

from chatscript import ConfigError, Conversation, Knowledge, configure
from chatscript.replay.store import get_store


def test_attachments_stay_beside_the_transcript_when_the_directory_changes(in_process_project, server):
    in_process_project.write("note.txt", "the note")
    bot = Conversation("bot")
    bot.user("a")
    bot.assistant()
    configure(dir="other")
    bot.user("b", attach=["note.txt"])
    bot.assistant()
    get_store().writer.finish()
    assert not (in_process_project.path / "other" / "media").exists()
    in_process_project.run("bot = Conversation.resume('bot')\nbot.user('c')\nbot.assistant()")
    assert "the note" in server.requests[-1].messages[2][1]


def test_a_stream_that_is_read_after_a_new_message_makes_no_request(in_process_project, server):
    bot = Conversation("bot")
    bot.user("a")
    chunks = bot.stream()
    bot.user("b")
    with pytest.raises(ConfigError, match="changed while bot:1"):
        list(chunks)
    assert server.requests == []


def test_a_pinned_reply_after_a_note_is_not_reported_as_replayed(in_process_project):
    class Notes:
        def prepare(self, context):
            context.note("weather", "fog")

    for _ in range(2):
        bot = Conversation("bot", memory=[Notes()])
        bot.user("a")
        bot.assistant("pinned", overwrite=True)
        assert not bot.last.replayed


def ask_with_knowledge(path):
    bot = Conversation(path, memory=[Knowledge(path)])
    bot.user("Where is the router?")
    bot.assistant()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")
def test_a_child_forked_during_indexing_can_index(in_process_project, server):
    is_indexing, may_finish = threading.Event(), threading.Event()
    embed = server.embedder

    def embed_slowly(text):
        if "slow" in text:
            is_indexing.set()
            may_finish.wait(30)
        return embed(text)

    server.embedder = embed_slowly
    in_process_project.write("a.md", "A slow document.")
    in_process_project.write("b.md", "The router is in the hall.")
    thread = threading.Thread(target=ask_with_knowledge, args=["a.md"])
    thread.start()
    assert is_indexing.wait(30)
    child = multiprocessing.get_context("fork").Process(target=ask_with_knowledge, args=["b.md"], daemon=True)
    child.start()
    child.join(20)
    exit_code = child.exitcode
    may_finish.set()
    thread.join(30)
    assert exit_code == 0
