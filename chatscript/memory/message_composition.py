"""Composing a request's messages from the history and notes that the memories selected.

The note format is in no cache key. The smallest local models answered best with it, and did not echo it.
"""

import re
from collections.abc import Sequence

from chatscript.core.messages import Entry, Message

SUMMARY_LABEL_PREFIX = "summary of turns 1 to "
_QUESTION_PREFIX = "Question: "


def compose_messages(
    earlier_system: Sequence[Message], recent: Sequence[Message], notes: Sequence[Entry]
) -> list[Message]:
    """Return the messages to send, with summaries in the first user message and other `notes` in the last.

    Notes then have no more authority than the user, and do not change the prefix that servers cache.
    """
    messages = [*earlier_system, *recent]
    summaries = [note for note in notes if note.aside.startswith(SUMMARY_LABEL_PREFIX)]
    if other_notes := [note for note in notes if note not in summaries]:
        if not messages or messages[-1].role != "user":
            messages.append(Message("user", ""))
        messages[-1] = _prepend_notes(messages[-1], other_notes, _QUESTION_PREFIX)
    if summaries:
        index = next((i for i, message in enumerate(messages) if message.role != "system"), len(messages))
        if index == len(messages) or messages[index].role != "user":
            messages.insert(index, Message("user", ""))
        has_prefix = other_notes and index == len(messages) - 1
        messages[index] = _prepend_notes(messages[index], summaries, "" if has_prefix else _QUESTION_PREFIX)
    return messages


def _prepend_notes(message: Message, notes: Sequence[Entry], prefix: str) -> Message:
    content = [prefix + message.content] if message.content else []
    return message._replace(content="\n\n".join([*map(_format_note, notes), *content]))


def _format_note(note: Entry) -> str:
    """Return `note` in a fence that is longer than any in its text, so that the text cannot close it."""
    text = note.message.content
    fence = '"' + max(['""', *re.findall('"{3,}', text)], key=len)
    return f"Context ({note.aside}):\n{fence}\n{text}\n{fence}"
