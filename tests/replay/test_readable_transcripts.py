"""Every transcript that a run writes can be read, also while another program replaces it."""

import json
import time

import pytest
from support.conversations import build_chat_script, start_conversation
from support.fake import Raw

from chatscript.errors import ChatscriptWarning, ConfigError
from chatscript.replay.store import get_store
from chatscript.replay.transcript import file as transcript_file


@pytest.mark.parametrize(("model", "depth"), [("m" * 1001, 1), ("m", 120)], ids=["model", "reasoning"])
def test_reply_with_metadata_over_parser_limit_replays_in_clone(preloaded_project, server, model, depth):
    message = {
        "role": "assistant",
        "content": "ok",
        "reasoning_details": json.loads("[" * depth + "]" * depth),
    }
    server.script(Raw({"model": model, "choices": [{"message": message, "finish_reason": "stop"}]}))
    preloaded_project.run(build_chat_script("a"))
    assert preloaded_project.clone().run(build_chat_script("a")).stdout == "ok\n"


def test_model_setting_over_parser_limit_is_rejected_before_request(in_process_project, server):
    with pytest.raises(ConfigError, match="model has 1,001 characters"):
        start_conversation(model="m" * 1001).assistant()
    assert not server.requests


def test_transcript_over_size_limit_is_not_written(in_process_project, monkeypatch):
    monkeypatch.setattr(transcript_file, "MAX_BYTES", 100)
    with pytest.warns(ChatscriptWarning, match="at most 1 GiB"):
        start_conversation().assistant("ok")
        get_store().writer.finish()
    assert not in_process_project.get_transcript_path("bot").exists()


@pytest.mark.parametrize("written_size", [None, 0, 60])
def test_file_is_read_again_during_checkout(in_process_project, monkeypatch, written_size):
    start_conversation().assistant()
    get_store().writer.finish()
    path = in_process_project.get_transcript_path("bot")
    new_data = path.read_bytes().replace(b"reply 1 to hi", b"checked out")
    path.unlink()
    if written_size is not None:
        path.write_bytes(new_data[:written_size])
    monkeypatch.setattr(transcript_file, "_CREATE_TIMEOUT", 60)
    monkeypatch.setattr(transcript_file, "_WRITE_TIMEOUT", 60)
    monkeypatch.setattr(time, "sleep", lambda _: path.write_bytes(new_data))  # the checkout finishes
    assert start_conversation().assistant() == "checked out"
