"""Finding `conversations/` and `openai.json` from a subdirectory."""

import json
import os
import sys

import pytest
from support.conversations import build_chat_script, start_conversation

from chatscript import Knowledge
from chatscript.core.run import start_process_run
from chatscript.errors import ChatscriptWarning
from chatscript.replay.store import get_store


@pytest.fixture
def start_run(in_process_project, monkeypatch):
    """A function that ends the run, and starts one in a subdirectory of a project that is a repository."""
    (in_process_project.path / ".git").mkdir()

    def start_run(subdirectory=""):
        get_store().writer.finish()
        get_store().disconnect()
        (directory := in_process_project.path / subdirectory).mkdir(parents=True, exist_ok=True)
        monkeypatch.chdir(directory)
        start_process_run(str(directory))

    return start_run


def test_subdirectory_replays_with_project_settings(project, server, start_run):
    project.write("openai.json", '{"model": "gpt-6.1-terra"}')
    reply = start_conversation().assistant()
    start_run("tests/unit")
    assert (start_conversation().assistant(), len(server.requests)) == (reply, 1)
    assert not [*(project.path / "tests/unit").iterdir()]


@pytest.mark.parametrize("path", ["conversations/.keep", "openai.json", ".git"])
def test_subdirectory_with_project_file_or_repository_inherits_nothing(project, server, start_run, path):
    project.write("openai.json", '{"model": "gpt-6.1-terra"}')
    project.write(f"nested/{path}", "")
    start_run("nested")
    start_conversation().assistant()
    assert server.requests[0].body["model"] == "gpt-6-luna"
    assert (project.path / "nested/conversations/.cache").is_dir()


@pytest.mark.parametrize("cause", ["no repository", "Python package", "other owner"])
def test_unrelated_ancestor_directory_is_ignored(project, start_run, monkeypatch, cause):
    project.write("conversations/views.py" if cause == "Python package" else "conversations/.keep", "")
    if cause == "no repository":
        (project.path / ".git").rmdir()
    elif cause == "other owner":
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    start_run("nested")
    start_conversation().assistant()
    assert (project.path / "nested/conversations/.cache").is_dir()


def test_inherited_api_key_goes_only_to_server_in_its_file(project, server, start_run, monkeypatch):
    project.write("openai.json", '{"api_key": "sk-from-file"}')
    start_run("nested")
    start_conversation("1").assistant()
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.warns(ChatscriptWarning, match="add base_url to the file"):
        start_conversation("2").assistant()
    project.write("openai.json", json.dumps({"api_key": "sk-from-file", "base_url": server.url}))
    start_conversation("3").assistant()
    assert ["sk-from-file" in str(request.headers) for request in server.requests] == [False, False, True]


def test_subdirectory_keeps_vectors_of_other_documents(project, server, start_run):
    for name in ("cats", "dogs"):
        project.write(f"{name}/notes.txt", f"All about {name}.")
    start_conversation("1", memory=[Knowledge("cats")]).assistant()
    start_run("dogs")
    start_conversation("2", memory=[Knowledge(".")]).assistant()
    start_run("cats")
    start_conversation("3", memory=[Knowledge(".")]).assistant()
    assert sum("All about cats" in str(request.body.get("input")) for request in server.requests) == 1


@pytest.mark.skipif(sys.version_info < (3, 15), reason="`lazy import` is new in Python 3.15")
def test_chdir_after_lazy_import_does_not_move_recordings(project):
    header = "lazy from chatscript import Conversation\nimport os\nos.mkdir('data')\nos.chdir('data')\n"
    project.write("script.py", header + build_chat_script("one"))
    project.run_command(sys.executable, "script.py")
    assert project.get_transcript_path("bot").exists()
