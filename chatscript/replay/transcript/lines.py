"""A transcript's lines. Each is one path through a conversation."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from chatscript.core.messages import Entry


class Line(NamedTuple):
    """The entries of one path through a conversation."""

    entries: list[Entry]
    from_chat: bool = False  # a person typed it in a chat: no script can reproduce it, so none may drop it

    @property
    def turn_count(self) -> int:
        return sum(entry.ends_turn for entry in self.entries)

    def enumerate_by_turn(self) -> Iterator[tuple[int, Entry]]:
        """Yield the turn number and the entry for each entry."""
        turn = 1
        for entry in self.entries:
            yield turn, entry
            turn += entry.ends_turn


def create_line(entries: list[Entry], from_chat: bool) -> Line:
    """Return a line of `entries`, without a script's unanswered last messages, which no cache key covers."""
    end = len(entries)
    while end and not from_chat and not entries[end - 1].take:
        end -= 1
    return Line(entries[:end], from_chat)


def deduplicate_lines(lines: list[Line]) -> list[Line]:
    """Return `lines` in order, without those that duplicate another or are a prefix of one.

    Only a later line supersedes a chat's line, since the last one is the chat's state, also after an undo.
    """
    if len(lines) == 1:
        return [line for line in lines if line.entries or line.from_chat]
    last_extending_line: dict[int, int] = {}  # by prefix hash: the index of the last line that extends it
    line_by_hash: dict[int, int] = {}
    for index, line in enumerate(lines):
        prefix_hash = int(line.from_chat)
        for entry in line.entries:
            last_extending_line[prefix_hash] = index
            identity = entry.take_reference or (*entry.message[:2], entry.message.attachments)
            prefix_hash = hash((prefix_hash, identity, entry.aside))
        if line.from_chat or (line.entries and prefix_hash not in line_by_hash):
            line_by_hash[prefix_hash] = index
    retained_indexes = (
        index
        for prefix_hash, index in line_by_hash.items()
        if last_extending_line.get(prefix_hash, -1) < (index if lines[index].from_chat else 0)
    )
    return [lines[index] for index in sorted(retained_indexes)]


def iter_recorded_entries(lines: Iterable[Line]) -> Iterable[Entry]:
    """Yield the entries of `lines` that have a take."""
    return (entry for line in lines for entry in line.entries if entry.take)


def iter_edits(lines: Iterable[Line]) -> Iterator[tuple[int, Entry]]:
    """Yield the turn number and the entry of each manual edit in `lines`, except those of a fork's parent."""
    for line in lines:
        yield from ((turn, e) for turn, e in line.enumerate_by_turn() if e.is_edited and not e.origin)


def flag_replaced_takes(lines: list[Line], get_current_id: Callable[[str], str]) -> list[Line]:
    """Return `lines` with `replaced` set on each take that is not current, where a cache key has several."""
    take_ids_by_key: dict[str, list[str]] = {}
    has_replaced_entry = False
    for entry in iter_recorded_entries(lines):
        has_replaced_entry |= entry.replaced
        if entry.take and not entry.origin and entry.take.source != "scripted":
            take_ids_by_key.setdefault(entry.key, []).append(entry.take.id)
    replaced_references: set[str] = set()
    for key, ids in take_ids_by_key.items():
        if len(set(ids)) > 1:
            retained_id = current if (current := get_current_id(key)) in ids else ids[-1]
            replaced_references.update(f"{key}/{take_id}" for take_id in ids if take_id != retained_id)
    if not replaced_references and not has_replaced_entry:
        return lines
    return [
        line._replace(
            entries=[e._replace(replaced=e.take_reference in replaced_references) for e in line.entries]
        )
        for line in lines
    ]
