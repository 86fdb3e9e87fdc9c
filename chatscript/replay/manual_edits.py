"""Keeps several manual edits of one line in effect together.

An edited reply changes the cache key of every later turn, so a later edit is under a key that no run looks
up. It is copied to its turn's new key, provided that only the model's replies differ before it.
"""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

from chatscript.core.history import History
from chatscript.core.messages import Entry, Json, Message
from chatscript.replay.reconstruction import reconstruct_requests
from chatscript.replay.transcript.lines import Line
from chatscript.replay.transcript.transcript import Transcript
from chatscript.replay.turn_record import TurnRecord

type _EditTable = dict[int, dict[int, Entry]]  # by turn number, and then by `_hash_inputs`

_edit_tables: WeakKeyDictionary[Transcript, tuple[list[Line], _EditTable]] = WeakKeyDictionary()


def copy_edit_to_key(record: TurnRecord, key: str, keyed_settings: Json, context: Json | None) -> None:
    """Make the edit of the next reply of `record`, if there is one, the current take of `key`."""
    transcript = record.transcript
    assert transcript
    edits = _get_edit_table(transcript).get(len(record.history.turn_ends) + 1)
    edit = edits.get(_hash_inputs(record.history, record.new_messages)) if edits else None
    if not edit or not edit.take or edit.settings != keyed_settings or record.is_sample:
        return
    if edit.take.id not in transcript.takes.get_takes_by_id(key):  # a later redo or pick prevails
        transcript.takes.import_take(key, edit.take._replace(context=context))


def _get_edit_table(transcript: Transcript) -> _EditTable:
    lines = transcript.file.load_initial_lines()
    if transcript not in _edit_tables or _edit_tables[transcript][0] is not lines:
        table: _EditTable = {}
        for turn, inputs_hash, entry in _iter_stale_edits(transcript.name, lines):
            table.setdefault(turn, {})[inputs_hash] = entry
        _edit_tables[transcript] = lines, table
    return _edit_tables[transcript][1]


def _iter_stale_edits(name: str, lines: list[Line]) -> Iterator[tuple[int, int, Entry]]:
    """Yield each edited reply whose cache key does not match its line, after its turn and inputs hash."""
    for line in lines:
        if any(entry.is_edited for entry in line.entries):
            for entry, turn, digest, history, _, turn_messages in reconstruct_requests(name, line):
                if entry.is_edited and digest is None and not entry.origin and entry.aside != "sample":
                    yield turn, _hash_inputs(history, turn_messages), entry


def _hash_inputs(history: History, turn_messages: list[Message]) -> int:
    """Return a hash of the messages that a person wrote in `history`, and of the turn's own steps."""
    messages = [
        entry.message
        for entry in history.entries
        if not entry.aside and (not entry.take or entry.take.scripted or entry.is_edited)
    ]
    return hash(
        tuple(
            (message.role, message.content, message.attachments, *(call[:2] for call in message.calls))
            for message in (*messages, *turn_messages)
        )
    )
