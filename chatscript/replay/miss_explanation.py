"""Explains a cache miss: how a turn differs from the transcript as this run found it.

That transcript is indexed at the first miss. From then on, an explanation costs the same at any depth
and with any number of lines.
"""

import json
import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from itertools import accumulate
from weakref import WeakKeyDictionary

from chatscript.core.credentials import redact_settings
from chatscript.core.diffing import summarize_changes
from chatscript.core.history import EMPTY_DIGEST, History, extend_digest
from chatscript.core.messages import Entry, Json, Message
from chatscript.core.settings import DEFAULT_MODEL
from chatscript.core.text import truncate_line
from chatscript.replay.transcript.lines import Line
from chatscript.replay.transcript.transcript import Transcript

_DEFAULT_TEXTS = {"model": f"{DEFAULT_MODEL} (default)", "base_url": "OpenAI"}
_LOOKAHEAD = 4  # messages searched, to tell one that was added or removed from one that was edited


class _IndexedLine:
    """A line of the initial transcript. A depth is a count of messages, without asides."""

    def __init__(self, line: Line) -> None:
        history = History(line.entries)
        self.messages, self.digests = history.messages, history.digests
        self.settings_by_position: dict[tuple[int, bool], list[Json]] = {}  # by depth, and whether a sample
        self.edits: list[tuple[int, int]] = []  # the depth and turn of each manually edited reply
        depth = 0
        for turn, entry in line.enumerate_by_turn():
            if entry.message.role == "assistant":
                recorded_settings = self.settings_by_position.setdefault((depth, entry.aside == "sample"), [])
                if (settings := entry.settings or {}) not in recorded_settings:
                    recorded_settings.append(settings)
            if not entry.aside:
                if entry.take and entry.take.source == "edited":
                    self.edits.append((depth, turn))
                depth += 1

    def get_messages(self, depth: int, count: int) -> list[Message]:
        return self.messages[depth : depth + count]


class _LineIndex:
    """The lines of the initial transcript, by the digest of each of their prefixes."""

    def __init__(self, initial_lines: list[Line]) -> None:
        self.initial_lines = initial_lines
        self.lines = [_IndexedLine(line) for line in initial_lines]
        self.lines_by_digest: dict[bytes, list[_IndexedLine]] = defaultdict(list)
        for line in self.lines:
            for digest in line.digests:
                self.lines_by_digest[digest].append(line)
        self._word_owners: dict[bytes, dict[str, _IndexedLine | None]] = {}

    def find_closest_line(self, digest: bytes, depth: int, text: str, position: int) -> _IndexedLine:
        """Return the line with the prefix `digest` that best matches a history whose next message is `text`.

        Threads take a loop's items in any order, so a word that only one line has outweighs `position`.
        """
        lines = self.lines_by_digest[digest]
        if len(lines) == 1:
            return lines[0]
        if (owners := self._word_owners.get(digest)) is None:
            owners = {}
            for line in lines:
                next_text = "".join(message.content for message in line.get_messages(depth, 1))
                for word in _list_unique_words(next_text):
                    owners[word] = None if word in owners else line
            self._word_owners[digest] = owners
        votes = Counter(owner for word in _list_unique_words(text) if (owner := owners.get(word)))
        if votes:
            return votes.most_common(1)[0][0]
        line_at_position = self.lines[min(position, len(self.lines) - 1)]
        return line_at_position if line_at_position.digests[depth : depth + 1] == [digest] else lines[-1]


_line_indexes: WeakKeyDictionary[Transcript, _LineIndex] = WeakKeyDictionary()


def _list_unique_words(text: str) -> list[str]:
    return [*dict.fromkeys(re.findall(r"\w+", text))]


def describe_miss(
    transcript: Transcript,
    history: History,
    turn_messages: list[Message],
    keyed_settings: Json,
    is_sample: bool,
    notes: list[Entry] | None,
) -> str:
    """Return a short reason for a miss. `turn_messages` are those that the turn has added to `history`."""
    default_reason = "new sample" if is_sample else "new turn"
    if not (initial_lines := transcript.file.load_initial_lines()):
        return default_reason if history.turn_ends or turn_messages else "new conversation"
    if not (line_index := _line_indexes.get(transcript)) or line_index.initial_lines is not initial_lines:
        line_index = _line_indexes[transcript] = _LineIndex(initial_lines)

    history_length = len(history.messages)
    turn_digests = [*accumulate(turn_messages, extend_digest, initial=history.digests[-1])]

    def get_digest(depth: int) -> bytes:
        return history.digests[depth] if depth < history_length else turn_digests[depth - history_length]

    # `depth` is the number of leading messages that the history has in common with some line.
    depths = range(history_length + len(turn_digests))
    depth = bisect_left(depths, True, key=lambda d: get_digest(d) not in line_index.lines_by_digest) - 1
    unmatched_turn_messages = turn_messages[max(0, depth - history_length) :]
    new_messages = [*history.messages[depth : depth + _LOOKAHEAD], *unmatched_turn_messages][:_LOOKAHEAD]
    position = transcript.get_line_index(history.log)
    next_text = new_messages[0].content if new_messages else ""
    old_line = line_index.find_closest_line(get_digest(depth), depth, next_text, position)
    old_messages = old_line.get_messages(depth, _LOOKAHEAD)

    if not new_messages and (recorded_settings := old_line.settings_by_position.get((depth, is_sample))):
        if keyed_settings not in recorded_settings:
            if (redacted_settings := redact_settings(keyed_settings)) not in recorded_settings:
                return describe_settings_change(redact_settings(recorded_settings[-1]), redacted_settings)
            if old_messages and not (old_line.edits or is_sample or notes):
                return "a redacted setting changed"
        changed_notes = [note for note in notes or () if transcript.has_unsaved_entries([note])]
        replaces_note = any(note.key in transcript.file.current_take_ids for note in changed_notes)
        if notes is not None and (not old_line.edits or replaces_note):
            return f"{changed_notes[0].aside if changed_notes else 'what memory chose to send'} changed"
        return _describe_manual_edit(old_line, depth) if old_messages and not is_sample else default_reason
    if not old_messages or (not new_messages and old_messages[0].role == "assistant"):
        return default_reason
    if not new_messages:
        return f"{old_messages[0].role} message removed: {truncate_line(old_messages[0].content)}"

    turn, diverged_turn = len(history.turn_ends) + 1, bisect_right(history.turn_ends, depth) + 1
    if position >= len(initial_lines) and new_messages[0].role != "assistant" and not turn_messages:
        return (
            f"new line: {truncate_line(new_messages[0].content)}" if diverged_turn == turn else default_reason
        )
    has_new_reply = any(take.source == "model" and not replayed for take, replayed in history.last_results)
    if diverged_turn < turn and has_new_reply:
        return f"follows turn {diverged_turn}, which changed"
    cause = _describe_message_change(old_messages, new_messages)
    return cause if diverged_turn == turn else f"in turn {diverged_turn}, {cause}"


def _describe_message_change(old_messages: list[Message], new_messages: list[Message]) -> str:
    """Describe the first difference between two message lists that start where the histories diverge."""
    old, new = old_messages[0], new_messages[0]
    removed, added = (
        f"{m.role} message {verb}: {truncate_line(m.content)}"
        for m, verb in ((old, "removed"), (new, "added"))
    )
    was_moved_up, was_moved_down = _occurs_later(new, old_messages), _occurs_later(old, new_messages)
    if was_moved_up and was_moved_down:
        return "messages reordered"
    if was_moved_up or was_moved_down:
        return removed if was_moved_up else added
    if old.role != new.role:
        return removed if old.role == "system" or new.role == "assistant" else added
    subject = {"assistant": "reply", "tool": "tool result"}.get(new.role, f"{new.role} message")
    if old.content != new.content:
        return f"{subject} changed: {summarize_changes(old.content, new.content)}"
    return "the reply calls other tools" if new.role == "assistant" else _describe_attachment_change(old, new)


def _occurs_later(message: Message, others: list[Message]) -> bool:
    """Return whether `message` recurs in `others[1:]`. Replies do not count: a model may repeat itself."""
    is_scripted = message.role in ("system", "user")
    return is_scripted and extend_digest(EMPTY_DIGEST, message) in (
        extend_digest(EMPTY_DIGEST, other) for other in others[1:]
    )


def _describe_attachment_change(old: Message, new: Message) -> str:
    def format_difference(one: Message, other: Message) -> str:
        files = {attachment.file for attachment in other.attachments}
        return truncate_line(", ".join(name for name, file in one.attachments if file not in files))

    removed_names, added_names = format_difference(old, new), format_difference(new, old)
    if added_names:
        return f"attachment {'changed' if removed_names else 'added'}: {added_names}"
    return f"attachment removed: {removed_names}" if removed_names else "attachments reordered or repeated"


def describe_settings_change(old: Json, new: Json) -> str:
    """Describe how the keyed settings `new` differ from `old`."""
    old, new = _flatten_settings(old), _flatten_settings(new)
    changes = []
    for name in dict.fromkeys([*new, *old]):
        old_text, new_text = (
            _format_value(s[name]) if name in s else _DEFAULT_TEXTS.get(name, "unset") for s in (old, new)
        )
        if old_text == new_text:
            continue
        if len(old_text) + len(new_text) <= 100 and name != "schema":
            changes.append(f"{name} {old_text} -> {new_text}")
        elif name in old and name in new:
            changes.append(f"{name} changed: {summarize_changes(old_text, new_text)}")
        else:
            changes.append(f"{name} {'removed' if name in old else 'added'}")
    return ", ".join(changes)


def _flatten_settings(keyed_settings: Json) -> Json:
    flattened = {name: value for name, value in keyed_settings.items() if name != "extra"}
    if isinstance(extra := keyed_settings.get("extra"), dict):
        flattened |= {f"extra.{name}": value for name, value in extra.items()}
    return flattened


def _format_value(value: object) -> str:
    is_bare_word = isinstance(value, str) and re.fullmatch(r"[A-Za-z]\S*", value)
    return str(value) if is_bare_word else json.dumps(value, ensure_ascii=False)


def _describe_manual_edit(old_line: _IndexedLine, depth: int) -> str:
    """Explain a miss on a turn that the transcript shows: its cache key predates an edit of the file."""
    if count := bisect_left(old_line.edits, (depth,)):
        return f"follows turn {old_line.edits[count - 1][1]}, whose reply was edited in the transcript"
    return "the transcript's reply was recorded for another name or other messages"
