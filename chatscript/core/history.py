"""The messages of one conversation, and the digests that cache keys are made from.

`History.entries` never shrinks: `retract` replaces entries in place, and `rewind` creates new lists. So the
thread that writes transcripts can keep that list and its length without a copy or a lock.
"""

import json
from collections.abc import Iterable, Sequence
from hashlib import sha256
from json.encoder import encode_basestring_ascii

from chatscript.core.messages import Entry, Message, Take

EMPTY_DIGEST = b""
# A saved chat's asides: a name, or "" for none.
ASSISTANT_ASIDE, MODEL_ASIDE = "chosen assistant", "chosen model"
# Any other aside is a note's label.
RESERVED_ASIDES = ("failed", "rejected", "sample", ASSISTANT_ASIDE, MODEL_ASIDE)


def extend_digest(digest: bytes, message: Message) -> bytes:
    """Return the digest of a history that ends with `message`, given the digest of the earlier messages.

    Call ids, file names and provider fields are omitted, because they vary while the content does not.
    """
    # This is the text that json.dumps gives, in a third of the time.
    encoded = f'"{message.role}", {encode_basestring_ascii(message.content)}'
    if message.calls or message.attachments:
        calls, files = [call[:2] for call in message.calls], [file for _, file in message.attachments]
        encoded += f", {json.dumps(calls)}, {json.dumps(files)}"
    return sha256(b"%b[%b]" % (digest, encoded.encode())).digest()


def compute_memory_digest(digest: bytes, keep_from: int, notes: Sequence[Entry]) -> bytes:
    """Extend a history's `digest` with the memories' choices: the first message to send, and `notes`."""
    note_digests = b"".join(map(_compute_note_digest, notes))
    return sha256(b"%bmemory %d %b" % (digest, keep_from, note_digests)).digest()


def compute_note_id(note: Entry) -> str:
    """Return the id by which a reply refers to `note`. It hashes the content, since a note may recur."""
    return _compute_note_digest(note).hex()[:8]


def _compute_note_digest(note: Entry) -> bytes:
    encoded = f"{len(note.aside)} {note.aside}{note.message.content}"
    return sha256(encoded.encode(errors="surrogatepass")).digest()


class HistoryLog:
    """The part of a history that its transcript shows. A run retains only this part until it ends."""

    __slots__ = ("abandoned_lines", "entries", "from_chat", "is_collected", "is_partial")

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.abandoned_lines: list[list[Entry]] = []  # the lines from before each rewind
        self.from_chat = False  # a person typed it in a chat
        self.is_partial = False  # the run may not reproduce all of the transcript's lines, as after a failure
        self.is_collected = False  # another process created it and sent it to this one


class History:
    """A conversation's entries, with the messages, digests and indexes that are derived from them."""

    def __init__(self, entries: Sequence[Entry] = ()) -> None:
        self.log = HistoryLog()
        # The model that an offline run took from the file.
        self.offline_model: tuple[str | None] | None = None
        self._reset(entries)

    def _reset(self, entries: Sequence[Entry]) -> None:
        self.entries: list[Entry] = []  # the messages, and the asides between them
        self.log.entries = self.entries
        self.messages: list[Message] = []
        self.digests = [EMPTY_DIGEST]  # digests[n] covers the first n messages
        self.system_indexes: list[int] = []  # the indexes of the system messages
        self.turn_ends: list[int] = []  # the message count after each turn
        # The takes of the last turn, and whether each was replayed.
        self.last_results: list[tuple[Take, bool]] = []
        if entries:
            self.extend(entries)
            answers = [(entry.take, True) for entry in entries if entry.take and entry.ends_turn]
            self.last_results = answers[-1:]

    def extend(self, entries: Sequence[Entry]) -> None:
        """Append `entries`. Those that are not asides are also added to `messages`."""
        for entry in entries:
            if not entry.aside:
                self.digests.append(extend_digest(self.digests[-1], entry.message))
                self.messages.append(entry.message)
                if entry.message.role == "system":
                    self.system_indexes.append(len(self.messages) - 1)
                elif entry.ends_turn:
                    self.turn_ends.append(len(self.messages))
        self.entries += entries

    def retract_unanswered(self, keep: int = 0) -> None:
        """Turn the trailing unanswered user messages into "failed" asides, except among the first `keep`.

        Call it only between turns.
        """
        index = len(self.entries)
        while len(self.messages) > keep and self.messages[-1].role == "user":
            index -= 1
            if not self.entries[index].aside:
                self.entries[index] = self.entries[index]._replace(aside="failed")
                del self.messages[-1], self.digests[-1]

    def rewind(self, turn: int) -> None:
        """Go back to just after reply `turn`; 0 keeps only the opening system messages."""
        entries = self.entries
        if turn:
            end = [i for i, entry in enumerate(entries, 1) if entry.ends_turn][turn - 1]
        else:
            end = next((i for i, e in enumerate(entries) if e.message.role != "system"), len(entries))
        self.start_new_line(entries[:end])

    def start_new_line(self, entries: Sequence[Entry]) -> None:
        """Abandon the current line, and continue from `entries`."""
        self.log.abandoned_lines.append(self.entries)
        self._reset(entries)


def copy_entries_for_fork(entries: Iterable[Entry], origin: str) -> list[Entry]:
    """Return the `entries` that a fork inherits. `origin` is the parent's name, or "" if the fork has it."""
    inherited = (entry for entry in entries if entry.aside not in ("failed", "sample"))
    return [entry._replace(origin=entry.origin or origin) if entry.take else entry for entry in inherited]


def format_messages(messages: Iterable[Message]) -> str:
    """Return `messages` as plain text, one "role: body" paragraph each."""
    return "\n\n".join(f"{message.role}: {format_message_body(message)}" for message in messages)


def format_message_body(message: Message) -> str:
    """Return the content of `message`, followed by a text line for each attachment and tool call."""
    parts = [message.content] if message.content else []
    parts += [f"[attached: {attachment.name}]" for attachment in message.attachments]
    parts += [f"[calls {call.name} with {call.arguments}]" for call in message.calls]
    return "\n".join(parts)
