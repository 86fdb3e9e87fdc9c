"""The cache's summary of a transcript file as last written or read, which avoids parsing YAML."""

import os
from typing import NamedTuple

from chatscript.core.messages import Json
from chatscript.core.text import compute_digest

_interned_models: dict[str, tuple[Json, ...]] = {}


class Index(NamedTuple):
    """The part of an index row that a run keeps in memory, for each of perhaps 100,000 transcripts."""

    version_count: int = 0  # the only field that remains valid once the file is deleted
    digest: str = ""  # empty if there is no file
    name: str = ""
    line_count: int = 0
    turn_count: int = 0
    from_chat: bool = False
    has_unused_lines: bool = False
    models_and_servers: tuple[Json, ...] = ()  # the models and servers that answered, latest first
    has_conflict: bool = False  # the file has conflict markers
    edit_count: int = 0  # of manually edited takes

    @classmethod
    def from_row(cls, row: Json) -> Index:
        """Return the index that the cache row `row` describes."""
        if "digest" not in row:
            return cls(row.get("versions", 0))
        models = _interned_models.setdefault(repr(row["who"]), tuple(row["who"]))  # equal ones share a tuple
        counts = row["lines"], row["turns"]
        flags = row["typed"], row["untidy"]
        optional = "conflict" in row, row.get("edits", 0)
        return cls(row["versions"], row["digest"], row["name"], *counts, *flags, models, *optional)


def get_index_key(stem: str) -> str:
    return f"index\n{get_transcript_label(stem)}"


def get_transcript_label(stem: str) -> str:
    """Return the label of `stem` in row keys, which is the same in every locale."""
    return stem if stem.isascii() else os.fsencode(stem).decode(errors="replace")


def compute_file_digest(data: bytes | None) -> str:
    """Return the digest of the file content `data`, or "" if there is no file."""
    return "" if data is None else compute_digest(data)
