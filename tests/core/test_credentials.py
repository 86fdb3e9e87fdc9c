"""A credential is sent only to the server that it was set for, and is never displayed or stored."""

import sys
import traceback
from types import SimpleNamespace
from urllib.parse import unquote

import pytest
from support.api_requests import (
    both_apis,
    create_conversation,
    get_reply,
    plain_and_streamed,
    write_settings_file,
)
from support.fake import Failure, FakeServer

from chatscript import ConfigError, ModelError

ENVIRONMENT_CREDENTIALS = {
    "OPENAI_API_KEY": "sk-ambient-key",
    "OPENAI_ADMIN_KEY": "sk-ambient-admin",
    "OPENAI_ORG_ID": "org-ambient",
    "OPENAI_PROJECT_ID": "proj-ambient",
    "OPENAI_CUSTOM_HEADERS": "X-Gateway: ambient-gateway\nx-other: Token ambient-other",
}


@pytest.fixture
def environment_credentials(in_process_project, monkeypatch):
    in_process_project.env |= ENVIRONMENT_CREDENTIALS
    for name, value in ENVIRONMENT_CREDENTIALS.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def other_server():
    with FakeServer() as other_server:
        yield other_server


def get_sent_credentials(server):
    """Return the environment's credentials among the headers of the last request to `server`."""
    return {value for value in server.requests[-1].headers.values() if "ambient" in value}


def test_environment_credentials_reach_the_environment_base_url(environment_credentials, server):
    get_reply(create_conversation())
    expected = {
        "Bearer sk-ambient-key",
        "org-ambient",
        "proj-ambient",
        "ambient-gateway",
        "Token ambient-other",
    }
    assert get_sent_credentials(server) == expected


@both_apis
@plain_and_streamed
@pytest.mark.parametrize("layer", ["file", "conversation", "turn"])
def test_environment_credentials_do_not_reach_another_base_url(
    environment_credentials, in_process_project, other_server, api, streamed, layer
):
    get_url = {layer: other_server.url}.get
    write_settings_file(in_process_project, base_url=get_url("file"))
    get_reply(
        create_conversation(api=api, base_url=get_url("conversation")), streamed, base_url=get_url("turn")
    )
    assert get_sent_credentials(other_server) == set()


@pytest.mark.slow
def test_credentials_do_not_reach_a_transcript_base_url(environment_credentials, project, other_server):
    project.run(f"bot = Conversation('bot', base_url='{other_server.url}'); bot.user('hi'); bot.assistant()")
    write_settings_file(project, api_key="sk-ambient-file")
    project.run("bot = Conversation.resume('bot'); bot.user('more'); bot.assistant()")
    assert (other_server.requests[-1].prompt, get_sent_credentials(other_server)) == ("more", set())


@pytest.mark.parametrize("name", ["Authorization", "authorization", "openai-organization"])
def test_custom_header_does_not_override_settings_file_credentials(
    environment_credentials, in_process_project, other_server, monkeypatch, name
):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"{name}: ambient")
    write_settings_file(
        in_process_project, base_url=other_server.url, api_key="sk-file", organization_id="org-file"
    )
    get_reply(create_conversation())
    headers = other_server.requests[0].headers
    assert (headers["authorization"], headers["openai-organization"]) == ("Bearer sk-file", "org-file")


@pytest.mark.parametrize("name", ["Authorization", "authorization"])
def test_custom_header_name_is_case_insensitive(in_process_project, server, monkeypatch, name):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"{name}: Bearer custom")
    get_reply(create_conversation())
    assert server.requests[0].headers["authorization"] == "Bearer custom"


def test_non_ascii_custom_header_is_refused(in_process_project, server, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: é")
    with pytest.raises(ConfigError, match="OPENAI_CUSTOM_HEADERS"):
        get_reply(create_conversation())
    assert not server.requests


def test_api_key_is_not_sent_when_a_higher_layer_changes_base_url(in_process_project, server, other_server):
    write_settings_file(in_process_project, base_url=server.url, api_key="sk-ambient-file")
    get_reply(create_conversation(api_key="sk-ambient-script"), base_url=other_server.url)
    assert get_sent_credentials(other_server) == set()
    get_reply(create_conversation("b", base_url=other_server.url, api_key="sk-own"))
    assert other_server.requests[-1].headers["authorization"] == "Bearer sk-own"


def test_401_without_api_key_explains_where_to_set_it(in_process_project, other_server):
    other_server.script(Failure(401, "Who are you?"))
    with pytest.raises(ModelError, match="give api_key where you give base_url"):
        get_reply(create_conversation(base_url=other_server.url))


@pytest.mark.allow_violations("Invalid URL")
def test_local_model_uses_no_environment_credentials_or_proxy(
    environment_credentials, server, other_server, monkeypatch
):
    runtime = SimpleNamespace(serve_model=lambda *model: (other_server.url, "local-key"))
    monkeypatch.setitem(sys.modules, "chatscript.providers.local", runtime)
    monkeypatch.setenv("http_proxy", server.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "none")
    assert get_reply(create_conversation(model="local")) == "reply 1 to hi"
    assert (server.requests, get_sent_credentials(other_server)) == ([], set())
    assert other_server.requests[0].headers["authorization"] == "Bearer local-key"
    with pytest.raises(ModelError):  # other requests go to the proxy, which rejects them
        get_reply(create_conversation(base_url=other_server.url))
    assert len(server.requests) == 1


def echo_credentials(request):
    echoed_values = [
        request.path,
        unquote(request.path),
        *map(request.headers.get, ("authorization", "x-gateway")),
    ]
    return Failure(401, f"Refused: {echoed_values}")


@pytest.mark.slow
@both_apis
@plain_and_streamed
@pytest.mark.parametrize(
    ("url", "secret"),
    [
        ("http://{}", "sk-ambient-key"),
        ("http://{}", "ambient-gateway"),
        ("http://{}?api-version=1&api-key=hunter22", "hunter22"),
        ("http://{}?sig=hunter%2F22", "hunter"),
        ("http://{}?sig=hunter/22=", "hunter"),
        ("http://me:hunter22@{}", "bWU6aHVudGVyMjI"),  # the Basic authentication encoding
    ],
)
def test_secret_echoed_by_401_is_redacted(
    environment_credentials, server, monkeypatch, api, streamed, url, secret
):
    monkeypatch.setenv("OPENAI_BASE_URL", url.format(server.url.removeprefix("http://")))
    server.script(echo_credentials)
    bot = create_conversation(api=api)
    with pytest.raises(ModelError, match="Refused") as exc_info:
        get_reply(bot, streamed)
    assert secret in echo_credentials(server.requests[0]).message
    assert secret not in "".join(
        [*traceback.format_exception(exc_info.value), repr(exc_info.value), repr(bot)]
    )


def test_invalid_url_error_omits_the_password(in_process_project):
    with pytest.raises(ConfigError, match="percent-encoded") as exc_info:
        get_reply(create_conversation(base_url="http://me:hunter/22@127.0.0.1/v1"))
    assert "hunter" not in str(exc_info.value)


def test_secrets_are_absent_from_stored_files_and_output(project, server):
    project.env["OPENAI_CUSTOM_HEADERS"] = "X-Gateway: hunter-header"
    write_settings_file(project, base_url=f"{server.url}?token=hunter-query", api_key="hunter-file")
    server.script("one", "two", echo_credentials)
    script = """
        bot = Conversation("bot")
        bot.user("hi")
        bot.assistant()
        bot.assistant(api_key="hunter-script")
        print(repr(bot), bot.last, bot.messages)
        bot.assistant()
    """
    result = project.run(script, status=1)
    assert "hunter-query" in server.requests[0].path
    assert "Refused" in result.stderr
    files = [file.read_bytes() for file in project.conversations.rglob("*") if file.is_file()]
    assert b"two" in b"".join(files)
    assert b"hunter" not in b"".join([*files, result.stdout.encode(), result.stderr.encode()])
