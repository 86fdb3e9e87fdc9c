"""The precedence of settings, their effect on cache keys, and errors for invalid ones."""

import pytest
from support.api_requests import both_apis, create_conversation, get_reply, write_settings_file
from support.fake import FakeServer

from chatscript import ConfigError, Conversation, configure
from chatscript.core import settings
from chatscript.errors import ChatscriptWarning

pytestmark = pytest.mark.usefixtures("in_process_project")


def test_each_settings_layer_overrides_the_previous_one(in_process_project, server, monkeypatch):
    get_reply(create_conversation())
    monkeypatch.setenv("CHATSCRIPT_MODEL", "environment")
    get_reply(create_conversation())
    write_settings_file(in_process_project, model="file")
    get_reply(create_conversation())
    configure(model="configure")
    get_reply(create_conversation())
    get_reply(create_conversation(model="conversation"))
    get_reply(create_conversation(model="conversation"), model="turn")
    models = [request.body["model"] for request in server.requests]
    assert models == ["gpt-6-luna", "environment", "file", "configure", "conversation", "turn"]


@pytest.mark.slow
def test_model_flag_overrides_file_and_warns_when_script_overrides_it(project, server):
    write_settings_file(project, model="file")
    script = """
        for bot in Conversation("a"), Conversation("b", model="own"):
            bot.user("hi")
            bot.assistant()
    """
    assert "--model flag does not apply" in project.run(script, "--model", "flag").stderr
    assert [request.body["model"] for request in server.requests] == ["flag", "own"]


def test_turn_options_apply_to_one_turn(server):
    server.allowed_keys |= {"a", "b"}
    bot = create_conversation(model="m", temperature=1, extra={"a": 1, "b": 1})
    bot.assistant(temperature=None, extra={"b": 2})
    bot.assistant()
    sent_values = [
        [request.body.get(name) for name in ("temperature", "a", "b")] for request in server.requests
    ]
    assert sent_values == [[None, 1, 2], [1, 1, 1]]


@pytest.mark.slow
@both_apis
@pytest.mark.parametrize(
    ("original", "changed"),
    [
        ({"extra": {"novel": 1}}, {"extra": {"novel": 2}}),
        ({"extra": {"novel": 1}}, {"extra": {"novel": True}}),
        ({"model": "x"}, {"model": "y"}),
        ({"temperature": 0}, {}),
    ],
)
def test_changed_option_misses_cache_and_reverted_option_hits(server, api, original, changed):
    server.allowed_keys.add("novel")
    replies = [
        get_reply(create_conversation(**{"api": api, "model": "m", **options}))
        for options in (original, changed, original)
    ]
    assert replies == ["reply 1 to hi", "reply 2 to hi", "reply 1 to hi"]


def test_cache_key_ignores_transport_options_and_equivalent_values(server, monkeypatch):
    server.allowed_keys |= {"a", "b"}
    options = {"model": "m", "temperature": 1, "extra": {"a": 1, "b": [2]}}
    get_reply(create_conversation(**options))
    get_reply(create_conversation(extra={"b": (2.0,), "a": 1}, temperature=1.0, model="m", top_p=None))
    get_reply(create_conversation(), **options)
    get_reply(
        create_conversation(**options, timeout=5, api_key="another", base_url=f"{server.url}/?api_key=x")
    )
    monkeypatch.delenv("OPENAI_API_KEY")
    get_reply(create_conversation(**options))
    assert len(server.requests) == 1


def test_changed_default_model_still_replays(server, monkeypatch):
    get_reply(create_conversation())
    monkeypatch.setattr(settings, "DEFAULT_MODEL", "gpt-7")
    assert get_reply(create_conversation()) == "reply 1 to hi"


def test_servers_have_separate_cache_keys_unless_provider_label_matches(server):
    with FakeServer() as other_server:
        other_server.responder = "other"
        urls = (server.url, other_server.url, server.url)
        assert [get_reply(create_conversation(base_url=url)) for url in urls] == [
            "reply 1 to hi",
            "other",
            "reply 1 to hi",
        ]
        assert {get_reply(create_conversation(base_url=url, provider="box")) for url in urls} == {
            "reply 2 to hi"
        }


def test_provider_and_api_apply_only_to_their_base_url(in_process_project, server):
    with FakeServer() as other_server:
        write_settings_file(in_process_project, base_url=server.url, provider="box", api="responses")
        get_reply(create_conversation())
        get_reply(create_conversation(base_url=other_server.url))
    assert [request.api for request in (*server.requests, *other_server.requests)] == ["responses", "chat"]


def test_openai_defaults_to_responses_and_translates_max_tokens(server, monkeypatch):
    monkeypatch.setattr(settings, "OPENAI_URL", server.url)
    get_reply(create_conversation())
    get_reply(create_conversation(api="chat", max_tokens=20))
    assert ([request.api for request in server.requests], server.violations) == (["responses", "chat"], [])
    with pytest.raises(ConfigError, match=r"no 'seed'.*api='chat'"):
        get_reply(create_conversation(seed=1))


CYCLIC_LIST = []
CYCLIC_LIST.append(CYCLIC_LIST)


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ({"temprature": 1}, "Did you mean 'temperature'"),
        ({"top_k": 1, "zzz": 1}, "top_k"),
        ({"extra": {"a": [object()]}}, r"extra\['a'\]\[0\] is a object"),
        ({"extra": {"a": CYCLIC_LIST}}, "contains itself"),
        ({"extra": {"stream": True}}, r"call stream\(\)"),
        ({"extra": {"extra_headers": {"x": "secret"}}}, "OPENAI_CUSTOM_HEADERS"),
        ({"stop": {"a"}}, "a set"),
        ({"temperature": float("nan")}, "nan"),
        ({"temperature": "0.5"}, "must be a number"),
        ({"max_tokens": True}, "whole number"),
        ({"timeout": 0}, "more than 0"),
        ({"api": "completions"}, "'responses' or 'chat'"),
        ({"base_url": "localhost:11434/v1"}, "scheme"),
        ({"base_url": "http://127.0.0.1:port/v1"}, "port"),
        ({"base_url": "http://127.0.0.999/v1"}, "not a valid URL"),
        ({"api_key": "sk-“curly”"}, "Copy it again"),
    ],
)
def test_invalid_option_is_refused_before_any_request(server, options, expected_error):
    with pytest.raises(ConfigError, match=expected_error):
        get_reply(create_conversation(**options))
    with pytest.raises(ConfigError, match=expected_error):
        get_reply(create_conversation(), **options)
    assert server.requests == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        '{"api_key": "sk-file", "organization_id": null}',
        "\r\n  {\r\n'api_key': ' sk-file ',\r\n'organization_id': '<<optional>>',\r\n}\r\n",
    ],
)
def test_settings_file_accepts_common_encodings_and_lenient_syntax(
    in_process_project, server, text, encoding
):
    (in_process_project.path / "openai.json").write_bytes(text.encode(encoding))
    get_reply(create_conversation())
    assert server.requests[0].headers["authorization"] == "Bearer sk-file"
    assert "openai-organization" not in server.requests[0].headers


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ('{\n"api_key": “sk-secret”}', "line 2.*straight quotes"),
        ('// mine\n{"api_key": "sk-secret"}', "no comments"),
        ('"sk-secret"', "one object"),
        ('{"apikey": "sk-secret"}', "Did you mean 'api_key'"),
        ('{"api_key": ["sk-secret"]}', "must be text"),
    ],
)
def test_invalid_settings_file_error_omits_its_content(in_process_project, text, expected_error):
    in_process_project.write("openai.json", text)
    with pytest.raises(ConfigError, match=rf"openai\.json.*{expected_error}") as exc_info:
        Conversation("bot").assistant()
    assert "sk-secret" not in str(exc_info.value)


def test_unrelated_key_in_settings_file_only_warns(in_process_project):
    write_settings_file(in_process_project, theme="dark")
    with pytest.warns(ChatscriptWarning, match="theme"):
        assert get_reply(create_conversation()) == "reply 1 to hi"
