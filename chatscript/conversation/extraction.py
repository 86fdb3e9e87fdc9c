"""A turn whose reply must match a schema."""

from typing import Any

from chatscript.conversation.turn import Turn
from chatscript.core.messages import Take
from chatscript.core.schemas import Schema, SchemaMismatch
from chatscript.errors import ModelError

MAX_ATTEMPTS = 3


def extract_value(turn: Turn, source: object) -> Any:
    """Request replies until one matches the schema `source`, and return its parsed value.

    Only that reply is added to the messages. The earlier attempts are recorded as asides.
    """
    schema = Schema(source)

    def is_invalid_answer(take: Take) -> bool:
        try:
            schema.parse_reply(take.text)
        except SchemaMismatch:
            return not take.calls
        return False

    turn.record.keyed_settings = turn.record.keyed_settings | {"schema": schema.data}
    for attempt in range(1, MAX_ATTEMPTS + 1):
        entry = turn.run_until_answer(is_rejected=is_invalid_answer if attempt == MAX_ATTEMPTS else None)
        try:
            value = schema.parse_reply(entry.message.content)
        except SchemaMismatch as error:
            problem = str(error)
            turn.record.reject_reply(
                entry, f"{problem}\n\nAnswer again, with only JSON that fits this schema:\n{schema}"
            )
        else:
            turn.record.entries.append(entry)
            return value
    turn.is_failure_recorded = True
    raise ModelError(
        f"{turn.record.label}: no reply fitted the schema in {MAX_ATTEMPTS} attempts. The last: {problem}\n"
        "It is recorded: run with --retry-failed for another attempt, or change the prompt, the schema "
        "or the model.",
        entry.message.content,
    )
