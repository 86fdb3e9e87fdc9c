"""`Knowledge`: retrieval, incremental embedding and replay."""

import shutil
from codecs import BOM_UTF8
from concurrent.futures import ThreadPoolExecutor

import pytest
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject
from support.conversations import read_transcript_lines, replace_in_file, start_conversation
from support.watcher import Watcher, save_atomically

from chatscript import ConfigError, Knowledge
from chatscript.core import events
from chatscript.core.run import get_run
from chatscript.errors import ChatscriptWarning

WIFI_DOCUMENT = "# Network\n\nThe wifi password is plum."
SCRIPT = """
    import sys
    from pathlib import Path
    from chatscript import Knowledge
    bot = Conversation("bot", memory=[Knowledge(Path(__file__).resolve().parent / "docs", max_tokens=20)])
    bot.user("What is the wifi password?")
    print(bot.assistant())
"""
HEAVY_LIBRARIES = {"apsw", "sqlite_vec", "numpy", "openai", "pypdf", "bs4", "semantic_text_splitter"}


@pytest.fixture(autouse=True)
def docs_directory(project):
    project.write("docs/wifi.md", WIFI_DOCUMENT)
    project.write("docs/more/bins.txt", "Bins go out on Tuesday, and glass on Friday.")
    return project.path / "docs"


@pytest.fixture
def get_sent_prompt(in_process_project, server):
    """A function that asks `question` in a new conversation with `Knowledge`, and returns the prompt sent."""

    def get_sent_prompt(paths="docs", question="What is the wifi password?", **options):
        start_conversation(
            question, f"bot{len(server.requests)}", memory=[Knowledge(paths, **options)]
        ).assistant()
        return server.requests[-1].prompt

    return get_sent_prompt


def get_embedded_passages(requests):
    """Return the texts that `requests` embedded, excluding questions."""
    texts = (text for request in requests if request.api == "embeddings" for text in request.body["input"])
    return [text for text in texts if not text.endswith("?")]


def write_pdf(path, *pages):
    def build_dictionary(**values):
        pdf_values = {k: NameObject(v) if isinstance(v, str) else v for k, v in values.items()}
        return DictionaryObject({NameObject(f"/{k}"): v for k, v in pdf_values.items()})

    writer = PdfWriter()
    font = build_dictionary(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica")
    for text in pages:
        page, stream = writer.add_blank_page(300, 300), DecodedStreamObject()
        stream.set_data(f"BT /F 12 Tf 20 200 Td ({text}) Tj ET".encode())
        page.update(build_dictionary(Resources=build_dictionary(Font=build_dictionary(F=font))))
        page.replace_contents(stream)
    writer.write(path)


def test_each_document_type_is_read_and_labelled_with_source(get_sent_prompt, docs_directory):
    write_pdf(docs_directory / "boiler.pdf", "Cover", "Hold the red button")
    page = "<meta charset=latin-1><nav>Menu</nav><script>code()</script>"
    page += "<h1>Café</h1><p>Opens &amp; <a href=u>shuts"
    (docs_directory / "cafe.html").write_bytes(page.encode("latin-1"))
    (docs_directory / "empty.md").touch()
    prompt = get_sent_prompt()
    assert "[docs/boiler.pdf, page 2]\nHold the red button\n" in prompt
    assert "[docs/cafe.html]\n# Café\n\nOpens & shuts\n" in prompt
    assert f"[docs/wifi.md]\n{WIFI_DOCUMENT}" in prompt and "[docs/more/bins.txt]" in prompt


@pytest.mark.slow
@pytest.mark.parametrize(
    ("paths", "expected_sources"),
    [
        ("docs/*.md", ["docs/wifi.md"]),
        ("**/*.txt", ["docs/more/bins.txt"]),
        ("d*/*/b*", ["docs/more/bins.txt"]),
        ("./docs/**", ["docs/more/bins.txt", "docs/wifi.md"]),
        (["docs/wifi.md", "docs/w*"], ["docs/wifi.md"]),
        ("{}/docs", ["more/bins.txt", "wifi.md"]),
        ("{}/docs/wifi.md", ["wifi.md"]),
    ],
)
def test_only_matching_files_are_searched_and_sources_are_relative(
    in_process_project, get_sent_prompt, server, paths, expected_sources
):
    get_sent_prompt()
    prompt = get_sent_prompt(paths.format(in_process_project.path) if isinstance(paths, str) else paths)
    assert [
        text_line[1:-1] for text_line in prompt.splitlines() if text_line.startswith("[")
    ] == expected_sources
    assert len(get_embedded_passages(server.requests)) == 2


@pytest.mark.parametrize("paths", [".", "**/*.*", ["docs", "conversations/**/*.md", "*.json", ".*"]])
def test_private_files_are_never_indexed(in_process_project, get_sent_prompt, server, paths):
    for name in (".env", ".git/notes.md", "docs/.draft.md", "conversations/outputs/a.md"):
        in_process_project.write(name, "secret")
    in_process_project.write("openai.json", '{"api_key": "secret"}')
    (in_process_project.path / "docs/link.md").symlink_to(in_process_project.path / ".env")
    with pytest.warns(ChatscriptWarning, match="docs/link.md is a link"):
        assert "plum" in get_sent_prompt(paths)
    assert not any(b"secret" in request.content for request in server.requests)


def test_unreadable_files_are_named_in_warning_or_error(get_sent_prompt, docs_directory):
    write_pdf(docs_directory / "scan.pdf", "")
    for name, data in {"cut.pdf": b"%PDF-1.4", "old.txt": b"caf\xe9", "plan.docx": b"PK"}.items():
        (docs_directory / name).write_bytes(data)
    with pytest.warns(ChatscriptWarning) as warnings:
        assert "plum" in get_sent_prompt()
    assert all(name in str(warnings[0].message) for name in ("scan.pdf", "cut.pdf", "old.txt", "plan.docx"))
    for paths, expected_message in {
        "docs/cut.pdf": "cut.pdf as a PDF",
        "dcos": "find dcos",
        "*.rst": "no documents",
    }.items():
        with pytest.raises(ConfigError, match=expected_message):
            get_sent_prompt(paths)


def test_only_changed_passages_are_embedded_and_deleted_files_are_removed(
    in_process_project, get_sent_prompt, docs_directory, server, monkeypatch
):
    emitted_events = []
    monkeypatch.setattr(get_run(), "listeners", [emitted_events.append])
    long_document = in_process_project.write(
        "docs/long.md", "\n\n".join(f"# Part {i}\n\n" + f"word{i} " * 80 for i in range(9))
    )
    get_sent_prompt()
    assert events.Progress("Embedding passages", 11, 11) in emitted_events
    assert {
        events.FileDependency(str(long_document)),
        events.FileDependency(str(docs_directory / "more")),
    } <= set(emitted_events)
    request_count = len(server.requests)
    replace_in_file(long_document, "word4", "WORD4")
    (docs_directory / "wifi.md").rename(docs_directory / "network.md")
    shutil.rmtree(docs_directory / "more")
    prompt = get_sent_prompt(max_tokens=5000)
    assert [text[:15] for text in get_embedded_passages(server.requests[request_count:])] == [
        "# Part 4\n\nWORD4"
    ]
    assert "[docs/network.md]" in prompt and "wifi.md" not in prompt and "Bins" not in prompt


def test_concurrent_conversations_embed_each_passage_once(in_process_project, server):
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda i: start_conversation("wifi?", f"bot{i}", memory=[Knowledge("docs")]).assistant(),
                range(4),
            )
        )
    assert len(get_embedded_passages(server.requests)) == 2


def test_token_budgets_limit_passages_but_not_reply(get_sent_prompt, server):
    assert '"""\n[docs/wifi.md]\n# Network\n\nThe\n"""' in get_sent_prompt(max_tokens=8)
    server.script("plum, in short")
    assert '"""\nplum, in short\n"""' in get_sent_prompt(summarize=5)
    assert not any(b"_tokens" in request.content for request in server.requests)


def test_only_edit_to_retrieved_passages_causes_cache_miss(preloaded_project, docs_directory, server):
    first_run = preloaded_project.run(SCRIPT)
    assert read_transcript_lines(preloaded_project, "value") == [[f"[wifi.md]\n{WIFI_DOCUMENT}"]]
    assert str(preloaded_project.path) not in preloaded_project.get_transcript_path("bot").read_text()
    (docs_directory / "wifi.md").write_bytes(BOM_UTF8 + WIFI_DOCUMENT.replace("\n", "\r\n").encode())
    assert preloaded_project.run(SCRIPT).requests == 0
    replace_in_file(docs_directory / "more/bins.txt", "Tuesday", "Monday")
    unrelated_edit_run = preloaded_project.run(SCRIPT)
    assert {request.api for request in server.requests[-unrelated_edit_run.requests :]} == {"embeddings"}
    assert unrelated_edit_run.stdout == first_run.stdout
    replace_in_file(docs_directory / "wifi.md", "plum", "pear")
    relevant_edit_run = preloaded_project.run(SCRIPT)
    assert (
        "passages from documents changed" in relevant_edit_run.stderr and "pear" in server.requests[-1].prompt
    )
    replace_in_file(docs_directory / "wifi.md", "pear", "plum")
    assert preloaded_project.run(SCRIPT).stdout == first_run.stdout


def test_clone_replays_without_heavy_imports_or_documents(preloaded_project):
    first_run = preloaded_project.run(SCRIPT)
    clone = preloaded_project.clone()
    clone.env = preloaded_project.env
    rerun = clone.run(f"{SCRIPT}\n    assert not {HEAVY_LIBRARIES} & set(sys.modules)")
    shutil.rmtree(clone.path / "docs")
    online_run, offline_run = clone.run(SCRIPT), clone.run(SCRIPT, "--offline")
    assert {(result.stdout, result.requests) for result in (rerun, online_run, offline_run)} == {
        (first_run.stdout, 0)
    }
    assert "cannot find" in online_run.stderr and "cannot find" not in offline_run.stderr


def test_all_four_memories_replay_together_and_show_sent_matches_request(preloaded_project, server):
    source = """
        from chatscript import Knowledge, Recall, Summary, Window
        memory = [Recall("guests"), Knowledge("docs"), Summary(after_tokens=40), Window(messages=6)]
        for name in ("first", "second"):
            bot = Conversation(name, memory=memory)
            for i in range(4):
                bot.user(f"What is the wifi password in room {i}?")
                print(bot.assistant())
    """
    server.responder = lambda request: f"reply {request.number}"
    first_run = preloaded_project.run(source)
    last_messages = server.requests[-1].messages
    assert all(f"Context ({label}" in str(last_messages) for label in ("recalled", "passages", "summary"))
    clone = preloaded_project.clone()
    assert {(r.stdout, r.requests) for r in (preloaded_project.run(source), clone.run(source))} == {
        (first_run.stdout, 0)
    }
    output = clone.chatscript("show", "second:4", "--sent").stdout
    assert output.endswith("\n\n".join(f"{role}:\n{text}" for role, text in last_messages) + "\n")


@pytest.mark.slow
def test_qdrant_store_removes_deleted_documents(get_sent_prompt, docs_directory):
    from qdrant_client import QdrantClient

    store = QdrantClient(":memory:")
    assert "plum" in get_sent_prompt(store=store)
    (docs_directory / "wifi.md").unlink()
    assert "plum" not in get_sent_prompt(store=store)
    (collection,) = store.get_collections().collections
    assert store.count(collection.name).count == 1


def test_watch_reruns_for_edited_and_new_documents(project, docs_directory):
    with Watcher(project, SCRIPT, "--max-requests", "9") as watcher:
        watcher.read_until()
        replace_in_file(docs_directory / "wifi.md", "plum", "pear")
        assert "passages from documents changed" in watcher.read_until()
        save_atomically(docs_directory / "more/new.md", "What is the wifi password? Fig.")
        while "Fig" not in watcher.read_until():
            pass


def test_damaged_pdf_prints_chatscript_warning_first(project):
    project.write("docs/good.md", "The bins go out on Monday.")
    project.write("docs/bad.pdf", "junk")
    source = "from chatscript import Knowledge\nbot = Conversation('bot', memory=[Knowledge('docs')])\n"
    result = project.run(source + "bot.user('bins?')\nbot.assistant()", "-q")
    assert result.stderr.startswith("Warning:") and "bad.pdf" in result.stderr
