"""What the first release stored must replay and open in every later one. See format1/README.md."""

import json
import re
import shutil
from pathlib import Path

import pytest

FIXTURES = Path(__file__).with_name("format1")
PROVIDER_AND_MODEL = {"CHATSCRIPT_PROVIDER": "test-fixture", "CHATSCRIPT_MODEL": "fixture-model"}


def load_fixture_json(name):
    return json.loads((FIXTURES / name).read_bytes())


def restore_fixtures(project, restored):
    shutil.copy(FIXTURES / "script.py", project.path)
    shutil.copytree(FIXTURES / "documents", project.path / "documents")
    ignore = shutil.ignore_patterns("*.yaml") if restored == "cache" else None
    shutil.copytree(FIXTURES / "conversations", project.conversations, ignore=ignore)
    if restored != "transcripts":
        (project.conversations / ".cache").mkdir()
        shutil.copy(FIXTURES / "cache.db", project.conversations / ".cache")


def read_transcripts(directory):
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*.yaml")}


def get_file_stamps(directory):
    return {path: (path.stat().st_mtime_ns, path.stat().st_ino) for path in directory.rglob("*.yaml")}


@pytest.mark.parametrize("restored", ["transcripts", "cache", "both"])
@pytest.mark.parametrize("offline", [True, False], ids=["offline", "online"])
def test_format1_store_replays_without_requests_or_rewrites(project, restored, offline):
    restore_fixtures(project, restored)
    project.env = {"CHATSCRIPT_MODE": "offline"} if offline else project.env
    if restored == "cache" or not offline:  # otherwise the transcripts say who answered
        project.env |= PROVIDER_AND_MODEL
    initial_stamps = get_file_stamps(project.conversations)
    result = project.chatscript("run", "script.py", "--replay-tools")
    assert json.loads(result.stdout) == load_fixture_json("printed.json")
    assert result.requests == 0
    assert not (project.path / "ran").exists()
    if restored == "cache" and not offline:  # the cache gives back all that the script wrote
        assert read_transcripts(project.conversations).keys() == (
            read_transcripts(FIXTURES / "conversations").keys() - {"thread.yaml"}
        )
    else:
        assert get_file_stamps(project.conversations) == initial_stamps


def test_format1_takes_and_versions_display_completely(project):
    restore_fixtures(project, "both")
    for command, texts in load_fixture_json("opened.json").items():
        output = project.chatscript(*command.split()).stdout
        assert re.search(".*".join(map(re.escape, texts)), output, re.DOTALL), command


@pytest.mark.parametrize("restored", ["transcripts", "both"])
def test_format1_chat_thread_resumes_with_its_history(project, server, restored):
    restore_fixtures(project, restored)
    project.chatscript("chat", "thread", input="Typed third.\n", env=PROVIDER_AND_MODEL)
    (request,) = server.requests
    assert [text for role, text in request.messages if role == "user"] == [
        "Typed first.",
        "Typed second.",
        "Typed third.",
    ]
