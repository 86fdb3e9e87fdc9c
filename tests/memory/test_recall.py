"""`Recall`, and the `memory` commands."""

import pytest

from chatscript import ConfigError, Conversation, Recall, Window, configure
from chatscript.core import tokens
from chatscript.replay.store import get_store, open_directory

FACT, QUESTION = "My parrot is called Quillon.", "What is my parrot called?"
SCRIPT = """
import sys
from chatscript import Conversation, Recall
bot = Conversation(sys.argv[1], memory=[Recall("notes")])
for text in sys.argv[2:]:
    bot.user(text)
    print(bot.assistant())
"""


@pytest.fixture
def run_conversation(preloaded_project):
    """A function that runs a conversation in a new process, and returns the last prompt sent.

    Its `result` attribute holds the result of the latest process.
    """

    def run_conversation(name, *texts, flags=()):
        run_conversation.result = preloaded_project.run(SCRIPT, *flags, "--", name, *texts)
        return get_last_prompt(preloaded_project.server)

    preloaded_project.server.responder = lambda request: f"answer{request.number}"
    return run_conversation


def get_last_prompt(server):
    return [request.prompt for request in server.requests if request.api == "chat"][-1]


def send_turns(bot, *texts):
    for text in texts:
        bot.user(text)
        bot.assistant()


def find_files_containing(project, text):
    files = (path for path in project.conversations.rglob("*") if path.is_file())
    return [path.name for path in files if text.lower().encode() in path.read_bytes().lower()]


def test_fact_is_recalled_in_another_process_and_recall_replays(run_conversation, project):
    run_conversation("monday", FACT, "Trains run late.")
    prompt = run_conversation("tuesday", QUESTION)
    assert f' UTC, in conversation "monday"]\nuser: {FACT}\nassistant: answer1' in prompt
    assert "Trains" not in prompt
    assert FACT in project.get_transcript_path("tuesday").read_text()
    expected_output = run_conversation.result.stdout

    run_conversation("wednesday", "My parrot is green.")
    import_check = 'print([m for m in ("openai", "numpy", "apsw", "sqlite_vec") if m in sys.modules], end="")'
    for replay_project in (project, clone := project.clone()):
        assert replay_project.python(SCRIPT + import_check, "tuesday", QUESTION) == (
            0,
            expected_output + "[]",
            "",
            0,
        )
    assert "no collections" in clone.chatscript("memory", "list").stderr
    assert project.chatscript("memory", "list").stdout.splitlines()[1].split()[:2] == ["notes", "4"]


def test_replay_populates_clone_collection_without_requests(run_conversation, project):
    run_conversation("monday", FACT)
    clone = project.clone()
    clone.env = project.env
    assert clone.run(SCRIPT, "--", "monday", FACT).requests == 0
    assert FACT in clone.chatscript("memory", "search", "notes", "parrot").stdout


def test_recall_excludes_later_turns_and_current_history(run_conversation):
    run_conversation("monday", QUESTION, FACT)
    assert run_conversation("monday", QUESTION, FACT, flags=["--overwrite"]) == FACT
    assert run_conversation("monday", "And what is my parrot called?") == "And what is my parrot called?"


def test_replaced_take_is_not_recalled_until_picked(run_conversation, project):
    run_conversation("monday", FACT, "The parrot eats figs.")
    run_conversation("monday", FACT, flags=["--redo", "monday:1"])
    new_reply = run_conversation.result.stdout.strip()
    prompt = run_conversation("a", QUESTION)
    assert (new_reply in prompt, "answer1\n" in prompt, "figs" in prompt) == (True, False, False)
    project.chatscript("pick", "monday:1", "1")
    prompt = run_conversation("b", QUESTION)
    assert (f"{FACT}\nassistant: {new_reply}\n" in prompt, "answer1\n" in prompt) == (False, True)


def test_edited_exchanges_are_removed_from_recall(run_conversation, project):
    run_conversation("monday", FACT, "The parrot eats figs.")
    run_conversation("monday", "My parrot is called Bo.", "The parrot eats nuts.")
    prompt = run_conversation("a", QUESTION)
    assert ("Bo." in prompt, "nuts" in prompt, "Quillon" in prompt, "figs" in prompt) == (1, 1, 0, 0)

    run_conversation("friday", "The boat is red.", "The boat leaks.")
    file = project.get_transcript_path("friday")
    file.write_text(file.read_text().replace(run_conversation.result.stdout.split()[0], "Mended"))
    assert "friday" not in run_conversation("b", "Which boat?")
    run_conversation("friday", "The boat is red.")
    assert "assistant: Mended" in run_conversation("c", "Which boat?")


def test_edited_turn_does_not_recall_later_conversations(preloaded_project):
    source = SCRIPT + f'bot = Conversation("b", memory=[Recall("notes")]); bot.user({QUESTION!r} + text)\n'
    preloaded_project.run(source + "bot.assistant()", "--", "a", FACT)
    preloaded_project.run(source + "bot.assistant()", "--", "a", "My parrot is called Bo.")
    prompt_a, prompt_b = [
        request.prompt for request in preloaded_project.server.requests if request.api == "chat"
    ][2:]
    assert prompt_a == "My parrot is called Bo."
    assert ('conversation "a"' in prompt_b, "Quillon" in prompt_b) == (True, False)


def test_exchanges_are_stored_despite_abrupt_exit(run_conversation, project):
    project.run(SCRIPT + "import os; os._exit(0)", "--", "monday", FACT)
    assert FACT in run_conversation("tuesday", QUESTION)


def test_live_mode_recalls_but_stores_nothing(run_conversation, project):
    run_conversation("early", "The parrot eats figs.", flags=["--live"])
    assert not project.conversations.exists()
    run_conversation("monday", FACT)
    assert FACT in run_conversation("tuesday", "The parrot eats nuts.", flags=["--live"])
    assert not find_files_containing(project, "nuts")
    assert not (project.conversations / ".cache" / "memory").exists()


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["embedded", "qdrant"])
def test_own_turns_are_recalled_after_window_drops_them(in_process_project, server, backend):
    store = None
    if backend == "qdrant":
        from qdrant_client import QdrantClient

        store = QdrantClient(":memory:")
    server.responder = lambda _: "Yes."
    bot = Conversation("long", memory=[Recall("notes", store=store), Window(messages=3)])
    send_turns(bot, FACT, "The parrot eats figs.", QUESTION)
    assert (FACT in get_last_prompt(server), "figs" in get_last_prompt(server)) == (True, False)
    send_turns(bot.fork("other", memory=[Recall("notes", store=store)]), QUESTION)
    assert get_last_prompt(server) == QUESTION


def test_qdrant_shares_exchanges_between_directories(in_process_project, server, tmp_path):
    from qdrant_client import QdrantClient

    memory = [Recall("notes", store=QdrantClient(":memory:"))]
    send_turns(Conversation("monday", memory=memory), FACT, "Goodbye.")
    configure(dir=tmp_path / "elsewhere")
    send_turns(Conversation("tuesday", memory=memory), QUESTION)
    assert FACT in get_last_prompt(server)


def test_long_scripted_exchange_is_recalled_in_part_within_budget(in_process_project, server):
    bot = Conversation("monday", memory=[Recall("notes")])
    bot.user("Rain fell all day. " * 300 + FACT)
    bot.assistant("Noted.")
    send_turns(Conversation("tuesday", memory=[Recall("notes", max_tokens=330)]), QUESTION)
    assert FACT in get_last_prompt(server)
    assert tokens.estimate_tokens(get_last_prompt(server)) < 360
    server.responder = lambda request: "A parrot." if "Condense" in request.prompt else "Yes."
    send_turns(
        Conversation("friday", memory=[Recall("notes", summarize=10, model="other-embedder")]), QUESTION
    )
    assert "\nA parrot.\n" in get_last_prompt(server)


def test_read_only_cache_stores_no_exchange(in_process_project, monkeypatch):
    monkeypatch.setattr(cache := open_directory().cache, "unwritable_reason", "Read-only file system")
    monkeypatch.setattr(get_store(), "record_entries", lambda *_: None)
    bot = Conversation("monday", memory=[Recall("notes")])
    bot.user(FACT)
    bot.assistant("Noted.")
    assert not cache.keys("exchange")


def test_memory_forget_needs_yes_and_deletes_collection(run_conversation, project):
    run_conversation("monday", FACT)
    assert FACT in project.chatscript("memory", "search", "notes", "parrot").stdout
    assert "add --yes" in project.chatscript("memory", "forget", "notes", status=2).stderr
    assert "Did you mean 'notes'" in project.chatscript("memory", "forget", "note", status=2).stderr
    project.chatscript("memory", "forget", "notes", "--yes")
    assert not list(project.conversations.glob(".cache/memory/*"))
    run_conversation("monday", FACT)
    assert "no collections" in project.chatscript("memory", "list").stderr
    assert run_conversation("tuesday", QUESTION) == QUESTION


def test_memory_search_finds_documents(preloaded_project):
    preloaded_project.write("docs/kettle.md", "Kettles boil water.")
    preloaded_project.run(
        SCRIPT.replace('Recall("notes")', 'Knowledge("docs")').replace("Recall", "Knowledge"), "--", "a", "Hi"
    )
    result = preloaded_project.chatscript("memory", "search", "documents", "kettle", "--by", "keyword")
    assert (result.stdout, result.requests) == ("docs/kettle.md\n  Kettles boil water.\n\n", 0)


def test_cache_forget_removes_exchanges_from_recall_store(run_conversation, project):
    run_conversation("other", "Trains run late.")
    run_conversation("monday", FACT)
    run_conversation("tuesday", QUESTION)
    assert len(find_files_containing(project, "Quillon")) >= 4
    assert "tuesday, which has recalled" in project.chatscript("cache", "forget", "monday", "--yes").stdout
    project.chatscript("cache", "forget", "tuesday", "--yes")
    assert find_files_containing(project, "Quillon") == find_files_containing(project, "monday") == []
    assert "Trains" in project.chatscript("memory", "search", "notes", "train", "--by", "keyword").stdout


@pytest.mark.parametrize(
    "options",
    [
        {"collection": ""},
        {"collection": "documents"},
        {"max_tokens": 0},
        {"store": "host:secret"},
        {"model": 3},
    ],
)
def test_recall_rejects_invalid_arguments(options):
    with pytest.raises(ConfigError, match="Recall") as error:
        Recall(**{"collection": "notes"} | options)
    assert "secret" not in str(error.value)


@pytest.mark.timeout(600)
def test_recall_and_replay_work_with_real_local_models(project):
    project.env = {"CHATSCRIPT_MODEL": "local:135M"}
    source = SCRIPT.replace("memory=", "max_tokens=8, memory=")
    project.python(source, "monday", "Our train leaves at nine.", FACT)
    embed_source = """
print(hash(tuple(v for vector in embed(["a bird", "1,2;" * 300]) for v in vector)), len(embed("a bird")))"""
    question = "Which pet bird do I own?"  # it shares no keyword with the fact
    first_run = project.python(source + embed_source, "tuesday", question)
    transcript_text = project.get_transcript_path("tuesday").read_text()
    assert (FACT in transcript_text, "train" in transcript_text) == (True, False)
    assert first_run.stdout.endswith(" 384\n")
    assert project.clone().python(source + embed_source, "tuesday", question).stdout == first_run.stdout
