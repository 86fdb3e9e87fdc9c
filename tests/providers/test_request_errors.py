"""Retries, and the error messages of failed requests."""

import json
import shlex
import subprocess
import sys
import threading

import pytest
from support.api_requests import both_apis, create_conversation, get_reply, plain_and_streamed
from support.fake import Answer, Failure, Raw
from support.project import REPOSITORY

from chatscript import ConfigError, Conversation, ModelError, tool
from chatscript.core import events, extras
from chatscript.core.extras import require_extra
from chatscript.core.run import get_run
from chatscript.providers import rate_limit

TWO_TURN_SCRIPT = """
    bot = Conversation("bot")
    for question in ("one", "two"):
        bot.user(question)
        print(bot.assistant())
"""
INVALID_API_KEY = Failure(401, "Incorrect API key provided.", "invalid_api_key")
NO_MODEL = Failure(404, "The model does not exist.", "model_not_found")
NO_CREDIT = Failure(429, "Your balance is used up.", "credit_balance_exhausted", "insufficient_quota")
TOO_LONG = Failure(400, "Your input exceeds the limit.", "context_length_exceeded")
PERMANENT_FAILURES = [
    (INVALID_API_KEY, "refused the API key"),
    (NO_MODEL, "has no model 'gpt-6-luna'"),
    (NO_CREDIT, "has no credit"),
    (TOO_LONG, "prompt is too long"),
]


@pytest.fixture
def retry_delays(in_process_project, monkeypatch):
    """The delay of each retry, in seconds. The delays are recorded instead of slept."""
    retry_delays = []
    monkeypatch.setattr("chatscript.providers.retries.sleep", retry_delays.append)
    # It would sleep in real time.
    monkeypatch.setattr(rate_limit.RateLimiter, "record_rejection", lambda *_: None)
    return retry_delays


@pytest.mark.slow
@both_apis
@plain_and_streamed
@pytest.mark.parametrize(
    ("failure", "expected_message"),
    [
        *PERMANENT_FAILURES,
        (Failure(429, "Over the limit.", "project_spend_limit_exceeded"), "has no credit"),
        (Failure(429, "Slow down.", headers={"retry-after": 3600}), "a wait of 3600 s"),
        (Failure(400, "The model takes at most 512 (`--max-model-len`)."), "prompt is too long"),
        (Failure(404, "Not found."), "no such endpoint"),
        (Failure(400, "Bad temperature."), "Change the request"),
        (Failure(504, "Upstream took too long.", headers={"x-should-retry": "false"}), "HTTP 504"),
    ],
)
def test_permanent_failure_is_not_retried(server, retry_delays, api, streamed, failure, expected_message):
    server.script(failure)
    with pytest.raises(ModelError, match=expected_message) as caught:
        get_reply(create_conversation(api=api), streamed)
    assert failure.message in str(caught.value)
    assert (caught.value.status, len(server.requests), retry_delays) == (failure.status, 1, [])


@both_apis
@plain_and_streamed
def test_rate_limit_retry_uses_retry_after_and_emits_notice(server, retry_delays, monkeypatch, api, streamed):
    emitted_events = []
    monkeypatch.setattr(get_run(), "listeners", [emitted_events.append])
    server.script(
        Failure(429, "Slow down.", headers={"retry-after": 7}),
        Failure(429, "Slow down.", headers={"retry-after": 7, "retry-after-ms": 250}),
    )
    assert (get_reply(create_conversation(api=api), streamed), retry_delays) == ("reply 3 to hi", [7, 0.25])
    first_notice, _ = [event.text for event in emitted_events if isinstance(event, events.Notice)]
    assert first_notice == "A rate limit (HTTP 429); retry 1 of 8 in 7.0 s"


@pytest.mark.parametrize(("status", "expected_request_count"), [(429, 9), (503, 4)])
def test_retries_are_bounded(server, retry_delays, status, expected_request_count):
    server.responder = Failure(status, "Busy.")
    with pytest.raises(ModelError, match="Busy"):
        get_reply(create_conversation())
    assert len(server.requests) == expected_request_count
    assert retry_delays[0] < retry_delays[1] < retry_delays[2]


@both_apis
def test_stream_dropped_before_any_text_is_retried(server, retry_delays, api):
    server.script(Raw(events=[], drop=True))
    assert get_reply(create_conversation(api=api), streamed=True) == "reply 2 to hi"


@plain_and_streamed
def test_timeout_is_not_retried(server, retry_delays, streamed):
    """The server may already have billed the request."""
    server.script(Answer("late", gate=threading.Event()))
    with pytest.raises(ModelError, match="timeout="):
        get_reply(create_conversation(timeout=0.05), streamed)
    assert retry_delays == []


@pytest.mark.parametrize(("failure", "expected_message"), PERMANENT_FAILURES)
def test_run_command_reports_failure_and_keeps_completed_turns(project, server, failure, expected_message):
    server.script("kept", failure)
    result = project.run(TWO_TURN_SCRIPT, status=1)
    assert expected_message in result.stderr
    assert "Traceback" not in result.stderr
    assert project.clone().run(TWO_TURN_SCRIPT, status=3).stdout == "kept\n"


def test_run_command_reports_unreachable_server(project, server):
    project.run(TWO_TURN_SCRIPT, "--max-requests", "1", status=3)
    server.stop()
    result = project.run(TWO_TURN_SCRIPT, status=1)
    assert result.stdout == "reply 1 to one\n"
    assert f"Cannot reach {server.url}" in result.stderr
    assert "retry 1 of 2" in result.stderr
    assert "Traceback" not in result.stderr


def test_run_command_without_api_key_lists_alternatives(project, server):
    # If the API key check regresses, the proxy keeps the request on loopback.
    env = {"OPENAI_API_KEY": None, "OPENAI_BASE_URL": None, "https_proxy": server.url, "no_proxy": "none"}
    result = project.run(TWO_TURN_SCRIPT, env=env, status=2)
    for alternative in ("OPENAI_API_KEY", "--model local", "base_url", "--offline"):
        assert alternative in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("proxy", ["gopher://me:hunter22@127.0.0.1:1", "http://127.0.0.1:hunter22"])
def test_invalid_proxy_error_names_variable_and_omits_password(in_process_project, monkeypatch, proxy):
    monkeypatch.setenv("https_proxy", proxy)
    with pytest.raises(ConfigError, match="HTTPS_PROXY") as caught:
        get_reply(create_conversation(api_key="a key that has no connection yet"))
    assert "hunter22" not in str(caught.value)


@pytest.mark.slow
def test_pip_accepts_install_command_for_missing_extra():
    with pytest.raises(ConfigError, match="'local' extra") as caught, require_extra("local", "This"):
        import not_installed  # noqa: F401
    command = shlex.split(str(caught.value).splitlines()[-1])
    assert command == [sys.executable, "-m", "pip", "install", "--editable", f"{REPOSITORY}[local]"]
    # With --no-index, pip stops when it looks for the build backend.
    process = subprocess.run([*command, "--dry-run", "--no-index"], capture_output=True, text=True)
    assert f"Obtaining {REPOSITORY.as_uri()}" in process.stdout


GIT_DIRECT_URL = {"url": "https://example.org/c.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}}


@pytest.mark.parametrize(
    ("installer", "direct_url", "expected_suffix"),
    [
        ("pip", {"url": "file:///a/c.whl"}, ["install", "chatscript[local] @ file:///a/c.whl"]),
        ("pip", GIT_DIRECT_URL, ["install", "chatscript[local] @ git+https://example.org/c.git@abc"]),
        ("pip", {"url": "file:///a%20b", "dir_info": {"editable": True}}, ["--editable", "/a b[local]"]),
        ("uv", None, ["uv", "pip", "install", "--python", sys.executable, "chatscript[local]"]),
    ],
)
def test_install_command_uses_original_installer_and_source(
    tmp_path, monkeypatch, installer, direct_url, expected_suffix
):
    dist_info_directory = tmp_path / "chatscript-1.dist-info"
    dist_info_directory.mkdir()
    (dist_info_directory / "INSTALLER").write_text(installer)
    (dist_info_directory / "direct_url.json").write_text(json.dumps(direct_url) if direct_url else "")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [str(tmp_path)])
        command = shlex.split(extras.build_install_command("local"))
    assert command[-len(expected_suffix) :] == expected_suffix


@pytest.mark.allow_violations("Use /v1/responses")
def test_tools_unsupported_by_chat_api_suggest_responses_api(in_process_project):
    bot = Conversation("bot", api="chat", tools=[tool(lambda: "noon", name="now")])
    bot.user("hi")
    with pytest.raises(ModelError, match="pass api='responses' or reasoning_effort='none'"):
        bot.assistant()
