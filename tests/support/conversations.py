"""Helpers that build conversations and scripts, and that read and edit transcripts."""

import time

import pytest
import yaml

from chatscript import Conversation


def build_chat_script(*prompts, name="bot"):
    """Return the source of a script that prints the reply to each of `prompts`."""
    return (
        f"bot = Conversation({name!r})\n"
        f"for prompt in {prompts!r}:\n"
        "    bot.user(prompt)\n"
        "    print(bot.assistant(), flush=True)\n"
    )


def start_conversation(prompt="hi", name="bot", **options):
    """Return a conversation in this process whose only message is the user's `prompt`."""
    bot = Conversation(name, **options)
    bot.user(prompt)
    return bot


def read_transcript_lines(project, role="user", name="bot"):
    """Return the texts of `role` in each line of transcript `name`, parsed with PyYAML."""
    document = yaml.safe_load(project.get_transcript_path(name).read_bytes())
    return [[item[role] for item in line["messages"] if role in item] for line in document["lines"]]


def replace_in_file(file, old, new):
    """Replace the first occurrence of `old` in `file`, which must contain it."""
    text = file.read_text(encoding="utf-8")
    assert old in text
    file.write_text(text.replace(old, new, 1), encoding="utf-8")


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("`condition` was still false after 60 seconds")
