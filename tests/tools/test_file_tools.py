"""read_file and write_file."""

import os

import pytest
from support.fake import Answer

from chatscript import Conversation
from chatscript.tools import read_file, write_file


@pytest.fixture
def project_directory(project):
    return project.path


def test_text_round_trips_exactly(project_directory):
    text = "é\r\n\t🙂\n"
    assert write_file("a/b.txt", text) == "Wrote 6 characters to a/b.txt."
    (project_directory / "link").symlink_to("a/b.txt")
    for path in ("a/b.txt", "./a/../a/b.txt", str(project_directory / "a/b.txt"), "link"):
        assert read_file(path) == text


def test_write_file_preserves_symlink_and_permissions(project_directory):
    (project_directory / "run.sh").touch(0o700)
    (project_directory / "link").symlink_to("run.sh")
    write_file("link", "new")
    assert (project_directory / "run.sh").read_text() == "new" and (
        project_directory / "run.sh"
    ).stat().st_mode & 0o777 == 0o700
    (project_directory / "run.sh").chmod(0o400)
    with pytest.raises(PermissionError, match="read-only"):
        write_file("run.sh", "newer")


def test_rewriting_same_text_returns_same_result_and_keeps_mtime(project_directory):
    first_result = write_file("a.txt", "same")
    os.utime(project_directory / "a.txt", (1, 1))
    assert write_file("a.txt", "same") == first_result and (project_directory / "a.txt").stat().st_mtime == 1


def test_failed_write_keeps_original_file(project_directory, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    write_file("a.txt", "old")
    monkeypatch.setattr(os, "replace", raise_disk_full)
    with pytest.raises(OSError, match=r"No space left on device: 'a\.txt'"):
        write_file("a.txt", "new")
    assert os.listdir(project_directory) == ["a.txt"] and read_file("a.txt") == "old"


def test_private_files_and_paths_outside_project_are_denied(project, project_directory):
    names = [
        "openai.json",
        "sub/OpenAI.JSON",
        "openai.json.bak",
        ".ENV",
        ".git/config",
        "keys/real",
        "dotenv",
    ]
    names += ["../outside", "../project-2/file"]
    files = [project.write(name, "secret") for name in names]
    links = {"a": "openai.json", "git": ".git", "up": "..", "loop": "loop", "dangling": "../new"}
    for name, target in (links | {".env": "dotenv", ".keys": "keys"}).items():
        (project_directory / name).symlink_to(target)
    symlinked_paths = [
        "a",
        "git/config",
        "up/outside",
        "loop/../up/outside",
        "dangling",
        ".env",
        ".keys/real",
    ]
    for path in [
        *names,
        *symlinked_paths,
        str(project_directory.parent / "outside"),
        "sub/../openai.json",
        ".new/file",
    ]:
        with pytest.raises(PermissionError):
            read_file(path)
        with pytest.raises(PermissionError):
            write_file(path, "changed")
    os.link(project_directory / ".git/config", project_directory / "hard")
    with pytest.raises(PermissionError, match="hard links"):
        read_file("hard")
    write_file("hard", "changed")
    assert {file.read_text() for file in files} == {"secret"} and not (
        project_directory.parent / "new"
    ).exists()


def test_only_regular_utf8_files_are_accepted(project_directory):
    os.mkfifo(project_directory / "pipe")
    (project_directory / "image").write_bytes(b"\x89PNG\0")
    for path, expected_message in [
        ("pipe", "ordinary"),
        (".", "folder"),
        ("image", "not UTF-8"),
        ("no", "file.*'no'$"),
    ]:
        with pytest.raises((OSError, ValueError), match=expected_message):
            read_file(path)
    with pytest.raises(ValueError, match="ordinary"):
        write_file("pipe", "")


def test_read_file_truncates_large_file(project_directory):
    with (project_directory / "log").open("wb") as file:
        file.write(b"x" * 1_000_000)
        file.truncate(50_000_000)
    assert (
        read_file("log")
        == f"[The file has 50,000,000 bytes. Only the first 1,000,000 were read.]\n{'x' * 10**6}"
    )


def test_rerun_reads_modified_file(in_process_project, project_directory):
    def run_turn():
        bot = Conversation("reader", model="m", tools=[read_file])
        bot.user("Read it.")
        return bot.assistant()

    in_process_project.server.script(Answer(calls=[("read_file", {"path": "a.txt"})]))
    in_process_project.server.responder = lambda request: f"It says {request.messages[-1][1]}"
    in_process_project.write("a.txt", "one")
    assert run_turn() == run_turn() == "It says one" and len(in_process_project.server.requests) == 2
    in_process_project.write("a.txt", "two")
    assert run_turn() == "It says two" and len(in_process_project.server.requests) == 3
