"""Reconstructing, from a transcript's line, what preceded each of its replies."""

from collections.abc import Iterator
from typing import NamedTuple

from chatscript.core.credentials import is_redacted
from chatscript.core.history import History, compute_memory_digest, compute_note_id, extend_digest
from chatscript.core.messages import Entry, Message
from chatscript.replay import keys
from chatscript.replay.transcript.lines import Line

_FEEDBACK = Message("user", "[not recorded: what was wrong with that reply, and the schema again]")


class RecordedRequest(NamedTuple):
    """What a reply or a value was produced from."""

    entry: Entry
    turn: int
    digest: bytes | None  # as in its cache key; None if the transcript was edited since
    history: History  # before the turn; it is valid only until the next request is yielded
    notes: list[Entry]  # those that memories added to the request
    turn_messages: list[Message]  # the turn's earlier steps


class _Prefix(NamedTuple):
    """What precedes one request: the digest in its cache key, and the turn's earlier messages."""

    digest: bytes
    turn_messages: list[Message]


def reconstruct_requests(name: str, line: Line) -> Iterator[RecordedRequest]:
    """Yield the request behind each reply and value of `line`, in the conversation `name`."""
    history, notes_by_tag = History(), dict[str, Entry]()
    continuation: list[_Prefix] = []  # what the turn's next request would follow, if it has one
    prefixes_by_key: dict[str, _Prefix] = {}  # a retry repeats the keys of a failed attempt
    sample_count, turn_entries = 0, list[Entry]()
    for turn, entry in line.enumerate_by_turn():
        message = entry.message
        if message.role == "value":
            notes_by_tag[compute_note_id(entry)] = entry
            yield RecordedRequest(entry, turn, history.digests[-1], history, [], [])
        elif message.role == "tool":
            continuation = [
                _Prefix(extend_digest(digest, message), [*messages, message])
                for digest, messages in continuation
            ]
        elif entry.take:
            digest, context = history.digests[-1], entry.take.context or {}
            notes = [notes_by_tag[note] for note in context.get("notes", ()) if note in notes_by_tag]
            if "memory" in (entry.settings or {}):
                digest = compute_memory_digest(digest, context.get("since", 1), notes)
            first_digest = digest
            if entry.aside == "sample" and not continuation and entry.key not in prefixes_by_key:
                first_digest = keys.compute_sample_digest(digest, sample_count := sample_count + 1)
            expected = prefixes_by_key.get(entry.key) or [*continuation, _Prefix(first_digest, [])][0]
            prefix = _verify_prefix(entry.origin or name, entry, expected, digest, len(line.entries))
            yield RecordedRequest(
                entry, turn, prefix and prefix.digest, history, notes, (prefix or expected)[1]
            )
            prefixes_by_key[entry.key] = prefix = prefix or expected
            continuation = _continue_after(prefix, entry)
        turn_entries.append(entry)
        if not entry.aside and (entry.ends_turn or not entry.take):
            history.extend(turn_entries)
            continuation, sample_count, turn_entries = [], 0, []


def _verify_prefix(name: str, entry: Entry, expected: _Prefix, digest: bytes, limit: int) -> _Prefix | None:
    """Return the prefix that the cache key of `entry` covers: `expected`, or else a turn's first step."""
    settings = entry.settings or {}
    # The key covers secrets that the transcript redacts, so it cannot confirm such a request.
    if is_redacted(settings) or keys.compute_reply_key(name, expected.digest, settings) == entry.key:
        return expected
    sample_digests = (keys.compute_sample_digest(digest, n) for n in range(1, limit + 1) if entry.aside)
    for candidate in (digest, *sample_digests):
        if keys.compute_reply_key(name, candidate, settings) == entry.key:
            return _Prefix(candidate, [])
    return None


def _continue_after(prefix: _Prefix, reply: Entry) -> list[_Prefix]:
    """Return the prefix of the request that follows `reply` in its turn, or nothing if none does."""
    messages = [*prefix.turn_messages, reply.message]
    if reply.aside == "rejected":
        return [_Prefix(keys.compute_retry_digest(prefix.digest, reply.message), [*messages, _FEEDBACK])]
    return [_Prefix(extend_digest(prefix.digest, reply.message), messages)] if reply.message.calls else []
