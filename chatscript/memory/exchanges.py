"""The exchanges that `Recall` has stored. They are cache rows, from which each model's index is built.

An exchange's id derives from the digest of its history up to its reply. So storing it again changes nothing,
and it is valid only while all of that history is.
"""

import json
import time
from collections.abc import Iterable, Iterator
from itertools import takewhile

from chatscript.core import tokens
from chatscript.core.history import EMPTY_DIGEST, extend_digest
from chatscript.core.messages import Entry
from chatscript.core.run import get_run
from chatscript.core.text import compute_digest
from chatscript.replay.clean_exit import get_exit_monitor
from chatscript.replay.listing import open_conversation_transcript
from chatscript.replay.memory_rows import Exchange, MemoryRows
from chatscript.replay.store import open_directory
from chatscript.replay.transcript.transcript import Transcript

MAX_TOKENS = 25_000  # of the question, and of the reply


class _ExchangeOrder:
    """A component of the run: the id of the exchange that it stored last, by collection."""

    def __init__(self) -> None:
        self.latest_ids: dict[str, str] = {}


def store_exchange(
    transcript: Transcript, collection: str, digest: bytes, question: str, reply: Entry
) -> None:
    """Store the exchange of `question` and `reply` in `collection`. `digest` covers its history."""
    exchange_id = compute_digest(digest + json.dumps([collection, transcript.name]).encode())
    latest_ids = get_run().get_component(_ExchangeOrder).latest_ids
    previous_id = latest_ids.get(collection, "") if get_exit_monitor().is_script() else ""
    latest_ids[collection] = exchange_id
    texts = (tokens.truncate_to_tokens(text, MAX_TOKENS) for text in (question, reply.message.content))
    exchange = Exchange(
        collection, transcript.name, digest.hex(), reply.take_reference, previous_id, time.time(), *texts
    )
    MemoryRows(transcript.file.cache).add_exchange(transcript.stem, exchange_id, exchange)


class ValidExchanges:
    """The exchanges that neither another take nor an edit has replaced."""

    def __init__(self) -> None:
        self._valid_by_conversation: dict[str, tuple[set[str], float]] = {}

    def __contains__(self, exchange: Exchange) -> bool:
        transcript = open_conversation_transcript(exchange.conversation)
        if exchange.conversation not in self._valid_by_conversation:
            self._valid_by_conversation[exchange.conversation] = _find_valid_digests(transcript)
        digests, written_time = self._valid_by_conversation[exchange.conversation]
        # A run that was killed, or is still going, has exchanges that its transcript does not show.
        is_unwritten = exchange.time > written_time and _is_current_take(transcript, exchange.mark)
        return exchange.digest in digests or is_unwritten


class SubsequentExchanges:
    """The exchanges that an earlier run recorded after one of `digests`, and this run has not reached.

    `Recall` hides them, so that a rerun cannot recall its own later answers.
    """

    def __init__(self, row_keys: dict[str, str], digests: set[str]) -> None:
        self._row_keys, self._digests = row_keys, digests
        self._is_subsequent: dict[str, bool] = {}

    def __contains__(self, exchange: Exchange) -> bool:
        if not self._digests or open_conversation_transcript(exchange.conversation).logs:
            return False
        visited_ids, exchange_id, is_subsequent = set(), exchange.after, False
        while exchange_id in self._row_keys and not is_subsequent:
            if exchange_id in visited_ids or exchange_id in self._is_subsequent:
                break
            visited_ids.add(exchange_id)
            earlier = MemoryRows(open_directory().cache).load_exchange(self._row_keys[exchange_id])
            exchange_id = earlier.after if earlier else ""
            is_subsequent = earlier is not None and earlier.digest in self._digests
        is_subsequent = is_subsequent or self._is_subsequent.get(exchange_id, False)
        self._is_subsequent |= dict.fromkeys(visited_ids, is_subsequent)
        return is_subsequent


def _find_valid_digests(transcript: Transcript) -> tuple[set[str], float]:
    """Return the digests of the valid exchanges, and the time up to which that set is complete."""
    lines, written_time = transcript.file.load_initial_lines(), float("inf")
    if transcript.logs and not transcript.keeps_unused_lines():  # the unused lines will be deleted
        lines = [line for line in lines if line.from_chat]
    else:
        version_number = transcript.file.index.version_count
        lines = transcript.file.versions.load_lines(version_number) or lines
        written_time = (
            version.time if (version := transcript.file.versions.get_summary(version_number)) else 0
        )

    def is_valid(entry: Entry) -> bool:
        is_model_reply = entry.ends_turn and entry.take and not entry.take.scripted and not entry.origin
        return not is_model_reply or _is_current_take(transcript, entry.take_reference)

    lines = [*lines, *transcript.list_used_lines()]
    valid_prefixes = (takewhile(is_valid, line.entries) for line in lines)
    return {digest for entries in valid_prefixes for digest in iter_exchange_digests(entries)}, written_time


def iter_exchange_digests(entries: Iterable[Entry]) -> Iterator[str]:
    """Yield the digest of each exchange in `entries`, which are one line's."""
    digest = EMPTY_DIGEST
    for entry in entries:
        if not entry.aside:
            digest = extend_digest(digest, entry.message)
        if entry.ends_turn:
            yield digest.hex()


def _is_current_take(transcript: Transcript, take_reference: str) -> bool:
    key, _, take_id = take_reference.partition("/")
    take = transcript.takes.get_current_take(key)
    return bool(take and take.id == take_id)
