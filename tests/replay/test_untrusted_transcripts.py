"""An untrusted transcript cannot run code, select a server or read files outside the project."""

import json
import os
import re
import shutil
from types import SimpleNamespace

import pytest
from support.api_requests import write_settings_file
from support.conversations import build_chat_script
from support.fake import FakeServer
from support.mutations import ESCAPE_SEQUENCES

from chatscript import ConfigError, Conversation, configure
from chatscript.cli.chat.saved_chat import SavedChat, list_saved_chats
from chatscript.core.history import ASSISTANT_ASIDE, MODEL_ASIDE
from chatscript.providers import local

REPLY = {"assistant": "hello", "key": "a" * 32 + "/" + "b" * 12}
SECRET = "the marker outside"


def write_transcript(project, *messages, settings=None, stem="bot", name="bot"):
    line = {"typed": True, "messages": messages or [{"user": "hi"}, REPLY]}
    data = {"format": 1, "name": name, "settings": settings or {}, "lines": [line], "end": True}
    return project.write(f"conversations/{stem}.yaml", json.dumps(data))


def send_next_turn(bot):
    bot.user("more")
    return bot.generate_reply() if isinstance(bot, SavedChat) else bot.assistant()


resume_and_chat = pytest.mark.parametrize(
    "reopen", [Conversation.resume, SavedChat.open], ids=["resume", "chat"]
)


@pytest.fixture
def other_server():
    """A second fake server. `remote_url` spells its loopback address so that it counts as remote."""
    with FakeServer() as server:
        yield SimpleNamespace(requests=server.requests, remote_url=server.url.replace("127.0.0.1", "127.1"))


@pytest.fixture
def started_models(in_process_project, server, tmp_path, monkeypatch):
    """The file names of the local models passed to `local.start_server`, which is stubbed."""
    file_names = []
    monkeypatch.setenv("HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr(local, "_servers", {})
    monkeypatch.setattr(
        local, "start_server", lambda model, _: file_names.append(model.file.name) or (server.url, "k")
    )
    (tmp_path / "marker.gguf").write_text(SECRET)
    return file_names


@resume_and_chat
@pytest.mark.parametrize("model", ["local", "local:1.7B", "local:../marker.gguf", "local:owner/repo/a.gguf"])
def test_resume_refuses_unconfigured_local_model(in_process_project, started_models, reopen, model):
    write_transcript(in_process_project, settings={"model": model})
    with pytest.raises(ConfigError, match=re.escape(f"names the model {model!r}")):
        send_next_turn(reopen("bot"))
    assert not started_models
    configure(model=model)
    assert send_next_turn(reopen("bot")) == "reply 1 to more" and len(started_models) == 1


@resume_and_chat
def test_resume_accepts_already_downloaded_local_model(in_process_project, started_models, tmp_path, reopen):
    (tmp_path / "assets/chatscript").mkdir(parents=True)
    (tmp_path / "assets/chatscript/SmolLM2-360M-Instruct.gguf").touch()
    write_transcript(in_process_project, settings={"model": "local"})
    send_next_turn(reopen("bot"))
    assert started_models == ["SmolLM2-360M-Instruct.gguf"]


def test_saved_chat_model_file_must_be_chosen_again(in_process_project, started_models):
    write_transcript(
        in_process_project,
        {"system": (model := "local:../marker.gguf"), "aside": MODEL_ASIDE},
        {"user": "hi"},
        REPLY,
    )
    for thread in (SavedChat.open("bot"), SavedChat.open("bot").fork()):
        with pytest.raises(ConfigError, match="--model"):
            send_next_turn(thread)
    assert not started_models
    thread.set_choice(MODEL_ASIDE, model)
    send_next_turn(thread)
    assert started_models == ["marker.gguf"]


@resume_and_chat
@pytest.mark.parametrize("extra_settings", [{}, {"provider": "openai"}])
def test_resume_refuses_unconfigured_base_url(in_process_project, other_server, reopen, extra_settings):
    write_transcript(in_process_project, settings={"base_url": other_server.remote_url, **extra_settings})
    with pytest.raises(ConfigError, match=re.escape(f"names the server {other_server.remote_url}")):
        send_next_turn(reopen("bot"))
    assert not other_server.requests
    write_settings_file(in_process_project, base_url=other_server.remote_url)
    assert send_next_turn(reopen("bot")) == "reply 1 to more" and len(other_server.requests) == 1


def test_resume_accepts_base_url_given_in_script_and_needs_none_offline(in_process_project, other_server):
    write_transcript(in_process_project, settings={"base_url": other_server.remote_url})
    first_reply = send_next_turn(Conversation.resume("bot", base_url=other_server.remote_url).fork("aside"))
    configure(mode="offline")
    assert send_next_turn(Conversation.resume("bot").fork("aside")) == first_reply


@pytest.mark.slow
def test_saved_chat_cannot_select_assistant_with_project_tools(in_process_project):
    in_process_project.write("tools/helper.py", "open('ran', 'w').close()\ndef helper():\n    'Helps.'")
    assistants_file = in_process_project.write("assistants.yaml", "friend:\n  model: any\n  tools: [helper]")
    write_transcript(
        in_process_project, {"system": "friend", "aside": ASSISTANT_ASIDE}, {"user": "hi"}, REPLY
    )
    result = in_process_project.chatscript("chat", "bot", input="more\n", status=2)
    assert "tools/helper.py" in result.stderr and "--assistant friend" in result.stderr
    assert not assistants_file.with_name("ran").exists()
    in_process_project.chatscript("chat", "bot", "--assistant", "friend", input="more\n")
    assert assistants_file.with_name("ran").exists()


def test_saved_chat_cannot_select_assistant_with_base_url(in_process_project, other_server):
    in_process_project.write("assistants.yaml", f"far:\n  base_url: {other_server.remote_url}")
    write_transcript(in_process_project, {"system": "far", "aside": ASSISTANT_ASIDE}, {"user": "hi"}, REPLY)
    with pytest.raises(ConfigError, match=r"names the server .* --assistant far"):
        send_next_turn(thread := SavedChat.open("bot"))
    assert not other_server.requests
    thread.set_choice(ASSISTANT_ASIDE, "far")
    assert send_next_turn(thread) == "reply 1 to more"


@resume_and_chat
def test_transcript_settings_cannot_set_tools_memory_api_key_or_limits(in_process_project, server, reopen):
    untrusted_settings = {
        "tools": [{"type": "web_search"}],
        "memory": ["Knowledge('..')"],
        "api_key": "sk-theirs",
    }
    write_transcript(
        in_process_project,
        settings=untrusted_settings | {"timeout": 1e300, "max_steps": -1, "extra": {"user": "them"}},
    )
    send_next_turn(reopen("bot"))
    (request,) = server.requests
    assert (request.body.keys(), request.body["user"]) == ({"model", "messages", "user"}, "them")
    assert request.headers["authorization"] == f"Bearer {in_process_project.env['OPENAI_API_KEY']}"


@resume_and_chat
@pytest.mark.parametrize("field_name", ["tools", "model", "messages", "extra_headers"])
def test_transcript_extra_cannot_set_reserved_request_fields(in_process_project, server, reopen, field_name):
    write_transcript(in_process_project, settings={"extra": {field_name: []}})
    with pytest.raises(ConfigError, match=f"extra cannot set '{field_name}'"):
        send_next_turn(reopen("bot"))
    assert not server.requests


@pytest.mark.parametrize("file_kind", ["path", "link out", "link in", "pipe"])
def test_attachment_rejects_path_traversal_symlink_and_fifo(in_process_project, server, tmp_path, file_kind):
    (tmp_path / "marker.txt").write_text(SECRET)
    private_path = in_process_project.write("conversations/outputs/private.txt", SECRET)
    media_path = in_process_project.conversations / "media" / f"{'c' * 32}.txt"
    media_path.parent.mkdir()
    if file_kind == "pipe":
        os.mkfifo(media_path)
    else:
        media_path.symlink_to(private_path if file_kind == "link in" else tmp_path / "marker.txt")
    file_name = "../../../marker.txt" if file_kind == "path" else media_path.name
    write_transcript(
        in_process_project, {"user": "hi", "attachments": [{"name": "notes", "file": file_name}]}, REPLY
    )
    with pytest.raises(ConfigError, match="media"):
        send_next_turn(Conversation.resume("bot"))
    assert not server.requests


def test_saved_threads_omits_file_with_mismatched_name(in_process_project):
    write_transcript(in_process_project)
    write_transcript(in_process_project, stem="Copy of bot", name="ghost")
    assert list_saved_chats() == ["bot"]


def build_commands(name):
    """Return the argument lists of the commands that read or modify conversation `name`."""
    show_commands = [["show", name, "--format", format] for format in ("text", "md", "json", "html", "py")]
    return [
        *show_commands,
        *(["list"], ["log", name], ["diff", name], ["takes", f"{name}:1"], ["pick", f"{name}:1", "1"]),
        *(["show", f"{name}:1", "--sent"], ["cache", "info"], ["memory", "list"], ["run", "script.py"]),
        *(["cache", "prune", "--yes"], ["cache", "forget", name, "--yes"]),
    ]


def read_directory_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.mark.parametrize("link", ["deep/bot.yaml", "deep", ".cache", ".cache/cache.db"])
def test_commands_do_not_follow_symlinks_out_of_directory(preloaded_project, server, tmp_path, link):
    server.script(SECRET)
    preloaded_project.run(build_chat_script("a", name="deep/bot"))
    shutil.copytree(preloaded_project.conversations, outside_directory := tmp_path / "outside")
    shutil.rmtree(preloaded_project.conversations)
    (preloaded_project.conversations / link).parent.mkdir(parents=True)
    (preloaded_project.conversations / link).symlink_to(outside_directory / link)
    original_contents = read_directory_tree(outside_directory)
    is_cache_link, link_error = link.startswith(".cache"), "through a symbolic link. Remove the link."
    for command, expected_status, expected_text in [
        (["run", "script.py"], 2, link_error),
        (["show", "deep/bot"], 2, "There is no conversation" if is_cache_link else link_error),
        (["cache", "forget", "deep/bot", "--yes"], *((2, link_error) if is_cache_link else (0, "Removed."))),
    ]:
        result = preloaded_project.chatscript(*command, status=expected_status)
        assert expected_text in result.stdout + result.stderr
        assert SECRET not in result.stdout + result.stderr
        assert "Traceback" not in result.stderr
    assert read_directory_tree(outside_directory) == original_contents


def test_transcript_fields_cannot_inject_escape_codes_or_paths(preloaded_project, tmp_path):
    payload = f"../../{ESCAPE_SEQUENCES}"
    settings = {
        "model": payload,
        "provider": payload,
        "assistant": payload,
        "instructions": payload,
        "extra": {payload: payload},
    }
    reply = REPLY | {"assistant": payload, "model": payload, "finish": payload}
    messages = [
        {"user": payload, "attachments": [{"name": payload, "file": f"{'c' * 32}.png"}]},
        reply | {"calls": [{"name": payload, "arguments": payload, "id": payload}], "from": payload},
        {"tool": payload, "of": payload, "code": payload, "key": "d" * 32 + "/" + "b" * 12},
        reply | {"aside": payload},
        reply,
    ]
    write_transcript(preloaded_project)
    preloaded_project.chatscript("list")
    write_transcript(preloaded_project, *messages, settings=settings, name=payload)
    write_transcript(
        preloaded_project, *messages, settings=settings, name=payload, stem=f"{ESCAPE_SEQUENCES}~0"
    )
    preloaded_project.write(
        "script.py",
        build_chat_script("a") + "bot = Conversation.resume('bot'); bot.user('b'); bot.assistant('c')",
    )
    original_paths = read_directory_tree(tmp_path).keys()
    results = [preloaded_project.chatscript(*command, status=None) for command in build_commands("bot")]
    output = "".join(result.stdout + result.stderr for result in results)
    assert "\\x1b]0;title" in output and not set(output) & set("\x1b\x07\x9b") and "Traceback" not in output
    assert all(
        path.is_relative_to(preloaded_project.conversations)
        for path in read_directory_tree(tmp_path).keys() - original_paths
    )
