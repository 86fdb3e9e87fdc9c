"""Helpers for tests of tool calls."""

import pytest

from support.api_requests import create_conversation
from support.fake import Answer


@pytest.fixture
def any_model(project):
    """Select a model that accepts tools on Chat Completions, which the default model does not."""
    project.env["CHATSCRIPT_MODEL"] = "any-model"


def build_tool_call(name, /, **arguments):
    """Return a reply that calls tool `name` with `arguments`."""
    return Answer(calls=[(name, arguments)])


def get_tool_results(bot):
    return [message.content for message in bot.messages if message.role == "tool"]


def run_tool_call(server, function, arguments=None, name="bot"):
    """Script a call to the tool `function`, and return the result that is sent to the model."""
    server.script(
        Answer(calls=[(getattr(function, "name", None) or function.__name__, arguments or {})]), "done"
    )
    assert create_conversation(name, tools=[function]).assistant() == "done"
    role, text = server.requests[-1].messages[-1]
    assert role == "tool"
    return text


def create_tool_responder(name, /, **arguments):
    """Return a responder that calls tool `name`, and then replies with "got RESULT"."""

    def respond(request):
        role, text = request.messages[-1]
        return f"got {text}" if role == "tool" else build_tool_call(name, **arguments)

    return respond
