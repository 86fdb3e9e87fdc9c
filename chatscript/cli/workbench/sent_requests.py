"""Reconstructs a turn's requests from the transcript, for `show --sent`.

Each request is checked against the cache key of its reply, which detects an edited transcript.
"""

import json
from collections.abc import Iterator
from typing import NamedTuple

from chatscript.cli.workbench.references import Reference, get_last_turn
from chatscript.core.history import format_message_body
from chatscript.core.messages import Json, Message
from chatscript.errors import ConfigError
from chatscript.memory.message_composition import compose_messages
from chatscript.replay.reconstruction import reconstruct_requests

_REACT_NOTE = "[react: sent as Thought, Action and Observation text, with instructions that are not recorded]"


class Request(NamedTuple):
    """The settings and messages of one model request."""

    settings: Json
    messages: list[Message]


def format_sent_requests(reference: Reference, format: str) -> str:
    """Return the requests of the turn `reference` in `format`, which is "text" or "json"."""
    if reference.turn is None:
        raise ConfigError(
            f"--sent needs a turn, such as {reference._replace(turn=get_last_turn(reference))}."
        )
    if format not in ("text", "json"):
        raise ConfigError("--sent goes with --format text or json.")
    requests = list(_reconstruct_turn_requests(reference, reference.turn))
    if format == "json":
        data = [
            {"settings": r.settings, "messages": [*map(_serialize_message, r.messages)]} for r in requests
        ]
        return json.dumps(data, indent=2)
    blocks = []
    for number, request in enumerate(requests, 1):
        blocks.append(f"== {reference}, request {number} of {len(requests)} ==")
        if request.settings:
            text_lines = (f"{k}: {json.dumps(v, ensure_ascii=False)}" for k, v in request.settings.items())
            blocks.append("\n".join(text_lines))
        blocks += [_REACT_NOTE] if "react" in request.settings else []
        blocks += [f"{message.role}:\n{format_message_body(message)}" for message in request.messages]
    return "\n\n".join(blocks) or f"Nothing was sent for {reference}: the script gave the reply."


def _reconstruct_turn_requests(reference: Reference, turn: int) -> Iterator[Request]:
    (line,) = reference.lines.values()
    for entry, number, digest, history, notes, turn_messages in reconstruct_requests(
        reference.transcript.name, line
    ):
        if number != turn or entry.message.role == "value" or not entry.take or entry.take.scripted:
            continue
        if digest is None:
            raise ConfigError(
                f"{reference} was answered before its transcript was edited, so that no longer shows what "
                "was sent. Run the script again first."
            )
        settings, messages = entry.settings or {}, history.messages
        if "memory" in settings:
            start = dict(enumerate(history.turn_ends, 2)).get((entry.take.context or {}).get("since", 1), 0)
            messages = compose_messages(
                [m for m in messages[:start] if m.role == "system"], messages[start:], notes
            )
        yield Request(settings, [*messages, *turn_messages])


def _serialize_message(message: Message) -> Json:
    optional = {
        "calls": [call._asdict() for call in message.calls],
        "attachments": [attachment._asdict() for attachment in message.attachments],
    }
    return {"role": message.role, "content": message.content} | {k: v for k, v in optional.items() if v}
