"""`files`: uploading, listing and deleting."""

import json
import os

import pytest
from support.fake import Failure, Raw
from support.fake import files as fake_files
from support.fake.routes import ROUTES

from chatscript import ConfigError, ModelError, NotRecorded, configure, files


def test_retried_upload_sends_complete_file(in_process_project, monkeypatch):
    handlers = [fake_files.upload_file, lambda *_: Failure(503, "Busy.", headers={"retry-after-ms": "1"})]
    monkeypatch.setitem(ROUTES, "POST /v1/files", lambda *args: handlers.pop()(*args))
    (in_process_project.path / "café.bin").write_bytes(data := bytes(range(256)) * 1000)
    configure(model="local", max_requests=0)
    file = files.upload("café.bin")
    assert (file.name, file.size, file.purpose) == ("café.bin", len(data), "user_data")
    assert (
        in_process_project.server.files[file.id][1] == data and not in_process_project.conversations.exists()
    )


def test_upload_limits_are_checked_before_any_request(in_process_project):
    for size, purpose in [(0, "user_data"), (512_000_001, "user_data"), (200_000_001, "batch")]:
        os.truncate(in_process_project.write("big", ""), size)
        with pytest.raises(ConfigError, match=f"has {size:,} bytes"):
            files.upload("big", purpose)
    with pytest.raises(ConfigError, match="no file"):
        files.upload(in_process_project.path)
    assert not in_process_project.server.requests


def test_list_follows_pagination(in_process_project, monkeypatch):
    file_ids = [
        fake_files.add_file(in_process_project.server, "a", ["batch", "vision"][i % 2], b"x")["id"]
        for i in range(8)
    ]
    assert [file.id for file in files.list()] == file_ids[::-1]
    assert [file.id for file in files.list("vision")] == file_ids[::-2]
    monkeypatch.setitem(ROUTES, "GET /v1/files", lambda *_: Raw({"data": [{"id": "a"}], "has_more": True}))
    with pytest.raises(ModelError, match="next page has none"):
        files.list()


def test_delete_removes_nothing_if_any_name_is_ambiguous_or_unknown(in_process_project):
    unique_id, first_twin_id, second_twin_id = (
        fake_files.add_file(in_process_project.server, name, "batch", b"x")["id"]
        for name in ("one.txt", "twin", "twin")
    )
    with pytest.raises(ConfigError, match=f"by its id: {second_twin_id}, {first_twin_id}"):
        files.delete("one.txt", "twin")
    with pytest.raises(ConfigError, match=r"Did you mean 'one\.txt'"):
        files.delete(first_twin_id, "one.text")
    assert [file.id for file in files.delete("one.txt", unique_id, first_twin_id)] == [
        unique_id,
        first_twin_id,
    ]
    assert [*in_process_project.server.files] == [second_twin_id]


def test_offline_file_operations_raise_without_request(in_process_project):
    configure(mode="offline")
    for action in (files.upload, files.list, files.delete):
        with pytest.raises(NotRecorded, match="offline"):
            action(str(in_process_project.write("a", "x")))
    assert not in_process_project.server.requests


def test_files_command_uploads_lists_and_deletes(preloaded_project):
    preloaded_project.write("a.jsonl", "{}")
    file_id = preloaded_project.chatscript("files", "upload", "a.jsonl", "--purpose", "batch").stdout.strip()
    fake_files.add_file(preloaded_project.server, "two\nrows\x1b[2J", "vision", b"x")
    _, escaped_row, plain_row = preloaded_project.chatscript("files", "list").stdout.splitlines()
    assert escaped_row.endswith(r"two\nrows\x1b[2J") and plain_row.split()[:2] == [file_id, "2"]
    listed_files = json.loads(
        preloaded_project.chatscript("files", "list", "--purpose", "batch", "--json").stdout
    )
    assert [(file["id"], file["name"]) for file in listed_files] == [(file_id, "a.jsonl")]
    assert preloaded_project.chatscript("files", "delete", "a.jsonl").stdout == f"{file_id}\n"
    assert preloaded_project.chatscript("files", "delete", "a.jsonl", status=2).stdout == ""
