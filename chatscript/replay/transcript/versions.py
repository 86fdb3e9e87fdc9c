"""A transcript's versions, kept in the cache as references to takes.

The latest also stands in for the file, which is far slower to parse.
"""

import time
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from chatscript.core.messages import Attachment, Call, Entry, Json, Message, Take
from chatscript.replay.cache import Cache
from chatscript.replay.takes import Takes
from chatscript.replay.transcript.lines import Line


class VersionSummary(NamedTuple):
    """When and why a version was stored, and what it holds."""

    time: float
    cause: str
    line_count: int
    take_references: set[str]


class Versions:
    """The stored versions of the transcript `label`, numbered from 1."""

    def __init__(self, cache: Cache, label: str, takes: Takes) -> None:
        self._cache = cache
        self._takes = takes
        self.prefix = f"version\n{label}\n"

    def save_version(self, number: int, packed: Json, cause: str) -> None:
        self._cache.set(f"{self.prefix}{number}", {"time": time.time(), "cause": cause, **packed})

    def load_row(self, number: int) -> Json | None:
        row: Json | None = self._cache.get(f"{self.prefix}{number}")
        return row

    def has_version(self, number: int) -> bool:
        return f"{self.prefix}{number}" in self._cache

    def get_summary(self, number: int) -> VersionSummary | None:
        """Return the summary of a version, or None if it has been pruned."""
        row = self.load_row(number)
        return (
            VersionSummary(row["time"], row["cause"], len(row["lines"]), get_take_references(row))
            if row
            else None
        )

    def load_take_references(self, number: int) -> set[str]:
        """Return the take references of version `number`."""
        return get_take_references(self.load_row(number) or {"lines": []})

    def load_lines(self, number: int) -> list[Line] | None:
        """Return the lines of version `number`, or None if it or one of its takes has been pruned."""
        if not (row := self.load_row(number)):
            return None
        get_takes = cache(self._takes.get_takes_by_id)  # many lines may show one key
        try:
            return [
                Line([_unpack_entry(e, row["settings"], get_takes) for e in line["entries"]], line["typed"])
                for line in row["lines"]
            ]
        except LookupError:
            return None


def _unpack_entry(
    data: Json, settings_table: list[Json | None], get_takes: Callable[[str], dict[str, Take]]
) -> Entry:
    if "mark" not in data:
        attachments = tuple(Attachment(*pair) for pair in data.get("attachments", ()))
        message = Message(data["role"], data["text"], attachments=attachments)
        return Entry(message, aside=data.get("aside", ""))
    key, _, take_id = data["mark"].partition("/")
    take = Take.from_json(data["take"]) if "take" in data else get_takes(key)[take_id]
    answers = Call(*data["answers"]) if "answers" in data else None
    message, *_ = Entry.from_take(data["role"], key, take, answers=answers)
    flags = data.get("aside", ""), data.get("origin", ""), data.get("replaced", False)
    return Entry(message, key, take, settings_table[data.get("settings", 0)], *flags)


def get_take_references(row: Json) -> set[str]:
    """Return the take references in a version's `row`, except inherited ones, which it holds as copies."""
    return {e["mark"] for line in row["lines"] for e in line["entries"] if "mark" in e and "take" not in e}


def get_origins(row: Json) -> set[str]:
    """Return the names of the conversations that a version's `row` was forked from."""
    return {entry["origin"] for line in row["lines"] for entry in line["entries"] if "origin" in entry}


def pack_lines(lines: list[Line]) -> Json:
    """Serialize `lines` for a version's row. Entries refer to their settings by index."""
    settings_table: list[Json | None] = [None]
    settings_indexes: dict[int, int] = {}
    packed = [
        {"entries": [_pack_entry(e, settings_table, settings_indexes) for e in entries], "typed": from_chat}
        for entries, from_chat in lines
    ]
    return {"settings": settings_table, "lines": packed}


def _pack_entry(entry: Entry, settings_table: list[Json | None], settings_indexes: dict[int, int]) -> Json:
    message = entry.message
    if not entry.take:
        optional: Json = {"attachments": message.attachments, "aside": entry.aside}
        return {"role": message.role, "text": message.content} | {k: v for k, v in optional.items() if v}
    # Each settings object is compared and stored once.
    if entry.settings is not None and id(entry.settings) not in settings_indexes:
        if entry.settings != settings_table[-1]:
            settings_table.append(entry.settings)
        settings_indexes[id(entry.settings)] = len(settings_table) - 1
    fields = {
        "role": message.role,
        "mark": entry.take_reference,
        "settings": entry.settings is not None and settings_indexes[id(entry.settings)],
        "answers": message.answers,
        "aside": entry.aside,
        "origin": entry.origin,
        "replaced": entry.replaced,
        "take": entry.origin and entry.take.to_json(),  # a fork must outlive its parent's takes
    }
    return {name: value for name, value in fields.items() if value}
