"""Compares two sets of lines, turn by turn."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, zip_longest
from typing import NamedTuple

from chatscript.cli.workbench.references import Reference
from chatscript.core.diffing import DiffChunk, diff_words
from chatscript.core.history import format_message_body
from chatscript.core.messages import Entry
from chatscript.errors import ConfigError
from chatscript.replay.miss_explanation import describe_settings_change
from chatscript.replay.transcript.lines import Line

NumberedTurn = tuple[int, list[Entry]]


class Change(NamedTuple):
    """A turn that differs. Its numbers are those on the new side, unless it was removed."""

    line: int
    turn: int
    action: str  # "added", "removed" or "changed"
    parts: list[tuple[str, list[DiffChunk]]]  # a label, such as "user" or "settings", and its diff


def compare_with_previous(new: Reference) -> tuple[Reference, Reference, Iterator[Change]]:
    """Return the version before `new`, `new` with its version number, and the changes in its line or turn."""
    transcript = new.transcript
    version = new.version or transcript.file.index.version_count
    for number in reversed(transcript.file.list_version_numbers()):
        if number < version and (lines := transcript.file.versions.load_lines(number)) is not None:
            break
    else:
        raise ConfigError(f"{new.name} has no version before {version}. Each run that changes it adds one.")
    old = new._replace(version=number, lines=dict(enumerate(lines, 1)))
    all_lines = transcript.file.versions.load_lines(version) if new.version else transcript.list_lines()
    changes = compare_lines(old.lines, dict(enumerate(all_lines or (), 1)))
    selected_changes = (c for c in changes if new.line in (None, c.line) and new.turn in (None, c.turn))
    return old, new._replace(version=version), selected_changes


def compare_lines(old: dict[int, Line], new: dict[int, Line]) -> Iterator[Change]:
    before, after = ([(n, _group_by_turn(line)) for n, line in lines.items()] for lines in (old, new))
    for old_item, new_item in _align_items(before, after, lambda line: tuple(map(_get_user_texts, line[1]))):
        number, _ = new_item or old_item or (0, [])
        yield from _compare_turns(number, old_item[1] if old_item else [], new_item[1] if new_item else [])


def _compare_turns(line: int, old: list[NumberedTurn], new: list[NumberedTurn]) -> Iterator[Change]:
    last_settings_change = ""
    for old_item, new_item in _align_items(old, new, _get_user_texts):
        if old_item and new_item and old_item[1] == new_item[1]:
            continue
        parts = list(_compare_entries(old_item[1] if old_item else [], new_item[1] if new_item else []))
        if old_item and new_item:
            settings = describe_settings_change(
                old_item[1][-1].settings or {}, new_item[1][-1].settings or {}
            )
            if settings != last_settings_change:  # a change persists in later turns, but is listed once
                parts.insert(0, ("settings", [("=", settings or "the same from here on")]))
                last_settings_change = settings
        if parts:
            turn, _ = new_item or old_item or (0, [])
            action = "changed" if old_item and new_item else "added" if new_item else "removed"
            yield Change(line, turn, action, parts)


def _compare_entries(old: list[Entry], new: list[Entry]) -> Iterator[tuple[str, list[DiffChunk]]]:
    for old_item, new_item in _align_items(old, new, _format_label):
        before, after = _format_body(old_item), _format_body(new_item)
        if old_item and new_item and _format_label(old_item) == _format_label(new_item):
            if before != after:
                yield _format_label(new_item), list(diff_words(before, after))
            continue
        if old_item:
            yield _format_label(old_item), [("-", before)]
        if new_item:
            yield _format_label(new_item), [("+", after)]


def _align_items[T](
    old: Sequence[T], new: Sequence[T], get_key: Callable[[T], Hashable]
) -> Iterator[tuple[T | None, T | None]]:
    """Pair the items of `old` and `new` whose keys match, and those in between by position or with None."""
    before, after = list(map(get_key, old)), list(map(get_key, new))
    if before == after:
        yield from zip(old, new, strict=True)
        return
    for _, i, j, k, m in SequenceMatcher(None, before, after).get_opcodes():
        yield from zip_longest(old[i:j], new[k:m])


def _group_by_turn(line: Line) -> list[NumberedTurn]:
    groups = groupby(line.enumerate_by_turn(), key=lambda pair: pair[0])
    return [(turn, [entry for _, entry in pairs]) for turn, pairs in groups]


def _get_user_texts(turn: NumberedTurn) -> tuple[str, ...]:
    return tuple(entry.message.content for entry in turn[1] if entry.message.role == "user")


def _format_label(entry: Entry) -> str:
    return f"{entry.message.role} ({entry.aside})" if entry.aside else entry.message.role


def _format_body(entry: Entry | None) -> str:
    """Return the text of `entry`, with attachments' digests, since content can change under one name."""
    if not entry:
        return ""
    message = entry.message
    if message.attachments:
        renamed = (file._replace(name=f"{file.name} {file.file[:8]}") for file in message.attachments)
        message = message._replace(attachments=tuple(renamed))
    return format_message_body(message)
