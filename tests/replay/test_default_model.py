"""Naming the default model, after replies were recorded with no model set."""

import shutil

import pytest
from support.conversations import build_chat_script, replace_in_file

MODEL_FLAG = ("--model", "gpt-6-luna")


def test_named_default_model_replays_online_and_in_clone(preloaded_project):
    preloaded_project.run(build_chat_script("one", "two"))
    transcript = preloaded_project.get_transcript_path("bot").read_text()
    assert preloaded_project.run(build_chat_script("one", "two"), *MODEL_FLAG).requests == 0
    assert preloaded_project.get_transcript_path("bot").read_text() == transcript

    source = build_chat_script("one", "two", "three")
    result = preloaded_project.run(source, *MODEL_FLAG)
    assert result.requests == 1
    for flags in ((), MODEL_FLAG):
        assert preloaded_project.clone().run(source, *flags).stdout == result.stdout


@pytest.mark.parametrize(
    ("recorded_model", "request_count"), [("gpt-6-luna-2026-10-01", 0), ("gpt-6-luna-mini", 1), ("qwen", 1)]
)
def test_named_default_model_replays_only_its_own_replies(preloaded_project, recorded_model, request_count):
    preloaded_project.run(build_chat_script("one"))
    replace_in_file(preloaded_project.get_transcript_path("bot"), "gpt-6-luna", recorded_model)
    shutil.rmtree(preloaded_project.conversations / ".cache")
    preloaded_project.run(build_chat_script("one"), "--offline", *MODEL_FLAG, status=3 * request_count)
    assert preloaded_project.run(build_chat_script("one"), *MODEL_FLAG).requests == request_count
