"""Properties common to all built-in tools."""

import json
import sys
from hashlib import sha256

import pytest
from support.fake import Answer

from chatscript import ConfigError, Conversation, tools

# A digest of each tool's name, signature and docstring. A change invalidates users' recordings.
PINNED_DIGESTS = {
    "calculator": "7cc5137364e8",
    "image": "de33a21a14ea",
    "page_links": "6747a550b781",
    "read_file": "24b266a4fb4c",
    "read_page": "49d23b1ee41a",
    "run_python": "ae4d277d7890",
    "run_shell": "c5c091ab0c0a",
    "web_search": "a3741fe33a41",
    "write_file": "ca9e86eeee6b",
}
HEAVY_LIBRARIES = ["ddgs", "httpx2", "lxml", "pydantic", "pydantic_monty", "ssl", "trafilatura", "urllib3"]


@pytest.mark.parametrize("name", PINNED_DIGESTS)
def test_tool_identity_digest_is_pinned(name):
    assert name in tools.BUILT_IN
    assert (
        sha256(json.dumps(getattr(tools, name).identity()).encode()).hexdigest()[:12] == PINNED_DIGESTS[name]
    )


def test_only_slow_or_paid_tools_replay_online():
    replaying_names = {
        name for name in tools.BUILT_IN if name != "create_tool" and getattr(tools, name).replay
    }
    assert replaying_names == {"web_search", "read_page", "page_links", "ask_model", "image"}
    assert tools.create_tool.tools(())[0].replay


def test_replay_imports_no_library_and_mutating_tools_need_confirmation(project):
    source = f"""
        import sys
        from chatscript import tools
        bot = Conversation("bot", model="m", tools=[getattr(tools, name) for name in {list(PINNED_DIGESTS)}])
        bot.user("Go.")
        bot.assistant()
        print([name for name in {HEAVY_LIBRARIES} if name in sys.modules])
    """
    calls = [
        ("calculator", {"expression": "6 * 7"}),
        ("write_file", {"path": "made", "text": ""}),
        ("run_shell", {"command": "touch made"}),
    ]
    project.server.script(Answer(calls=calls))
    assert "pydantic_monty" in project.python(source).stdout
    results = [text[:6] for role, text in project.server.requests[-1].messages if role == "tool"]
    assert results == ["42", "Denied", "Denied"] and not (project.path / "made").exists()
    assert project.clone().python(source).stdout == "[]\n"


@pytest.mark.parametrize(
    ("name", "argument", "library"),
    [
        ("calculator", "expression", "pydantic_monty"),
        ("run_python", "code", "pydantic_monty"),
        ("web_search", "query", "ddgs"),
        ("read_page", "url", "trafilatura"),
        ("page_links", "url", "lxml"),
    ],
)
def test_missing_tools_extra_raises_config_error(in_process_project, monkeypatch, name, argument, library):
    monkeypatch.setitem(sys.modules, library, None)
    in_process_project.server.script(Answer(calls=[(name, {argument: "1"})]))
    bot = Conversation("bot", model="m", tools=[getattr(tools, name)])
    bot.user("Go.")
    with pytest.raises(ConfigError, match=f"{name} needs the 'tools' extra"):
        bot.assistant()
