"""Credentials and private text must stay out of committed files, file names and requests."""

from http.server import BaseHTTPRequestHandler

import pytest
from support.conversations import build_chat_script, replace_in_file
from support.tool_calls import build_tool_call

from chatscript.core.credentials import redact_settings

pytestmark = pytest.mark.usefixtures("any_model")

TOKEN = "a1B2c3D4e5F6g7H8i9J0"
# A tool, memory notes, a summary, samples, a rejected attempt and recordings under calls/.
ALL_REQUEST_KINDS = """
    from chatscript import *
    from chatscript.tools import calculator
    bot = Conversation("bot", tools=[calculator])
    bot.user("a"); print(bot.assistant())
    bot.user("b"); print(bot.extract(list[int]))
    bot.user("c"); print(bot.samples(2), bot.assistant(memory=[Summary(after_tokens=1)]))
    print(embed("text")[0], moderate("Some text.").flagged)
"""


def find_files_containing(project, text):
    paths = (path for path in project.conversations.rglob("*") if path.is_file())
    return [path.name for path in paths if text.encode() in path.read_bytes()]


@pytest.fixture
def tokenized_url(server, monkeypatch):
    """The fake server's URL with TOKEN in its path."""
    parse_request = BaseHTTPRequestHandler.parse_request

    def strip_token(handler):
        handler.raw_requestline = handler.raw_requestline.replace(f"/{TOKEN}".encode(), b"")
        return parse_request(handler)

    monkeypatch.setattr(BaseHTTPRequestHandler, "parse_request", strip_token)
    return server.url.replace("/v1", f"/{TOKEN}/v1")


def test_token_in_url_path_is_not_stored_and_clone_replays(preloaded_project, server, tokenized_url):
    preloaded_project.env["OPENAI_BASE_URL"] = tokenized_url
    server.script(build_tool_call("calculator", expression="1+1"), "2", "not JSON", '{"value": [1]}')
    expected = preloaded_project.run(ALL_REQUEST_KINDS).stdout
    assert find_files_containing(preloaded_project, TOKEN) == []
    clone = preloaded_project.clone()
    for project in (preloaded_project, clone):
        result = project.run(ALL_REQUEST_KINDS)
        assert (result.stdout, result.requests) == (expected, 0)
    clone.run(ALL_REQUEST_KINDS.replace('"b"', '"edited"'), status=3)
    script = preloaded_project.chatscript("show", "bot", "--format", "py").stdout
    assert TOKEN not in script and "REDACTED" not in script

    resume_script = "bot = Conversation.resume('bot'); bot.user('more'); bot.assistant()"
    assert (
        "set base_url"
        in preloaded_project.run(resume_script, env={"OPENAI_BASE_URL": server.url}, status=2).stderr
    )
    assert preloaded_project.run(resume_script).requests == 1


def test_api_key_in_extra_is_sent_but_not_stored(preloaded_project, server):
    extra = {"metadata": {"gateway_key": TOKEN}, "user": "me"}
    source = f"bot = Conversation('bot', provider='p', extra={extra}); bot.user('a'); bot.assistant()"
    preloaded_project.run(source)
    assert server.requests[0].body["metadata"] == {"gateway_key": TOKEN}
    assert find_files_containing(preloaded_project, TOKEN) == []
    transcript = preloaded_project.get_transcript_path("bot")
    assert "key: 23f3f2a9e6d856dbadc02b078e2fdf7e/" in transcript.read_text()
    assert (
        preloaded_project.run(source).requests
        == preloaded_project.clone().run(source.replace(TOKEN, "dummy")).requests
        == 0
    )

    preloaded_project.run("bot = Conversation.resume('bot').fork('f'); bot.user('b'); bot.assistant()")
    assert server.requests[-1].body["user"] == "me" and "metadata" not in server.requests[-1].body

    replace_in_file(transcript, "REDACTED", TOKEN)  # the first release stored the value unredacted
    expected = transcript.read_bytes()
    assert preloaded_project.run(source).requests == 0 and transcript.read_bytes() == expected


@pytest.mark.parametrize(
    "settings",
    [
        {"base_url": "https://x.example/openai/deployments/gpt-4o-mini-2024-07-18"},
        {"base_url": "https://x.example/models/meta-llama/Meta-Llama-3-70B-Instruct/v1"},
        {"base_url": "https://x.example/v1beta/openai"},
        {"extra": {"prompt_cache_key": "a", "eos_token": "</s>", "max_tokens": 5}},
        {"extra": {"guided_json": {"properties": {"password": {"type": "string"}}}}},
    ],
)
def test_ordinary_settings_are_not_redacted(settings):
    assert redact_settings(settings) == settings


def test_moderated_text_is_not_in_file_name(preloaded_project):
    source = "from chatscript import moderate; print(moderate('Private words here.').flagged)"
    preloaded_project.run(source)
    (path,) = (preloaded_project.conversations / "calls/moderate").iterdir()
    assert "private" not in path.name
    assert preloaded_project.run(source).requests == preloaded_project.clone().run(source).requests == 0
    assert preloaded_project.run(source, "--redo", f"calls/moderate/{path.stem}").requests == 1


def test_empty_cache_gitignore_is_repaired(preloaded_project):
    gitignore = preloaded_project.write("conversations/.cache/.gitignore", "")
    preloaded_project.run(build_chat_script("a"))
    assert gitignore.read_text() == "*\n"


@pytest.mark.parametrize(
    "command",
    ["/attach private.txt", "/script out.py", "/assistant admin", "/thread other", "/fork f", "/model m"],
)
def test_piped_chat_command_with_file_or_tool_access_requires_yes(project, command):
    project.write("private.txt", "private")
    project.write("assistants.yaml", "admin: {tools: [read_file]}")
    result = project.chatscript("chat", "t", input=f"{command}\nhello\n", status=2)
    assert "--yes" in result.stderr and result.requests == 0
