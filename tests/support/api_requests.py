"""Helpers for tests of providers, settings and credentials."""

import json
import uuid

import pytest

from chatscript import Conversation

both_apis = pytest.mark.parametrize("api", ["chat", "responses"])
plain_and_streamed = pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])


def create_conversation(name="bot", **options):
    """Return a conversation whose only message is the user's "hi"."""
    bot = Conversation(name, **options)
    bot.user("hi")
    return bot


def get_reply(bot, streamed=False, **options):
    """Run one turn of `bot`, streamed or not, and return the reply's text."""
    return "".join(bot.stream(**options)) if streamed else bot.assistant(**options)


def create_model_name():
    """Return a unique model name, for which the process has cached nothing, such as rejected parameters."""
    return f"model-{uuid.uuid4().hex[:8]}"


def write_settings_file(project, **settings):
    project.write("openai.json", json.dumps(settings))
