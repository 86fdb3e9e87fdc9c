"""One transcript file, synchronized with the cache.

The cache holds an index of the file as it was last written or read: its digest, and which takes it shows.
While the digest matches, a replay needs nothing else, and no YAML is parsed or written. When it does not
match, the file is imported, and the takes that it shows become current.
"""

import os
import re
import time
import warnings
from collections.abc import Mapping
from stat import S_ISREG
from types import MappingProxyType
from typing import TYPE_CHECKING

from chatscript.core.child_processes import get_parent_process
from chatscript.core.messages import Json, Take
from chatscript.core.text import truncate_line
from chatscript.errors import ChatscriptWarning, ConfigError
from chatscript.replay.cache import DAMAGED, Cache
from chatscript.replay.paths import check_inside, write_atomically
from chatscript.replay.takes import open_takes
from chatscript.replay.transcript.index import Index, compute_file_digest, get_index_key, get_transcript_label
from chatscript.replay.transcript.lines import Line, flag_replaced_takes, iter_edits, iter_recorded_entries
from chatscript.replay.transcript.visits import Labels, apply_labels, read_labels

if TYPE_CHECKING:
    from chatscript.replay.transcript.drafts import Draft
    from chatscript.replay.transcript.versions import Versions

MAX_BYTES = 1 << 30
IMPORT_CAUSE = "read in"  # of a version that chatscript did not write
# Git replaces a file by deleting it, creating it and then writing it. These are the seconds to wait for that.
_CREATE_TIMEOUT, _WRITE_TIMEOUT = 0.1, 1.0
_EMPTY: Mapping[str, dict[str, str]] = MappingProxyType({})  # shared, since a run may open 100,000 files

type _StatSignature = tuple[int, int, int] | None  # the time, size and inode; None if there is no file


class TranscriptFile:
    """The file of one transcript, its index and its versions. "Initial" means as this run found it."""

    def __init__(self, root: str, cache: Cache, name: str, stem: str) -> None:
        self.root = root
        self.cache = cache
        self.name = name
        self.stem = stem
        self.takes = open_takes(cache, get_transcript_label(stem))
        self.index = Index()
        self.current_take_ids: Json = {}  # by cache key: the ids of the takes that the file shows as current
        self.initial_labels = self.stored_labels = _EMPTY  # the order of tool results
        self.sibling_visits = _EMPTY  # those that other child processes of this run have written
        self.load_count = 0  # incremented whenever a reload finds new content
        self.written_version = 0  # the number of the version that this run wrote
        self._initial_version = 0  # 0 if there was no file
        self._initial_lines: list[Line] | None = None
        self._signature: _StatSignature | bool = False  # False until the file has been read
        self._is_repaired = False

    @property
    def path(self) -> str:
        return f"{self.root}{os.sep}{self.stem}.yaml"

    @property
    def versions(self) -> Versions:
        from chatscript.replay.transcript.versions import Versions

        return Versions(self.cache, get_transcript_label(self.stem), self.takes)

    def list_version_numbers(self) -> list[int]:
        """Return the numbers of the stored versions, oldest first. Pruning leaves gaps."""
        versions = self.versions
        return [number for number in range(1, self.index.version_count + 1) if versions.has_version(number)]

    def read_version_count(self) -> int:
        """Return the number of the latest version in the cache, which another process may have written."""
        return Index.from_row(self._load_index_row()).version_count

    def refresh(self) -> None:
        """Import the file if it has changed."""
        if (signature := self._read_stat_signature()) == self._signature:
            return
        if self._signature is False:  # the usual case, which takes no lock
            row = self._load_index_row()
            if signature is None or row.get("digest") == compute_file_digest(self._read_bytes()):
                if self._signature is False:  # unless another thread initialized it first
                    self._set_initial_state(row if signature else _build_deleted_file_row(row), signature)
                return
        was_writable = not self.cache.unwritable_reason
        try:
            with self.cache.transaction():
                self.reload_if_modified()
        except ConfigError:
            if not was_writable or self.cache.unwritable_reason in ("", DAMAGED):
                raise
            self.invalidate()  # the disk is full, so the file is imported into memory
            self.refresh()

    def invalidate(self) -> None:
        """Have the next `refresh` read the file as if for the first time."""
        self._signature = False

    def reload_if_modified(self) -> None:
        """Compare the file's content with its index, and import it if they differ. Needs a transaction."""
        signature, data = self._read_complete_file()
        row, lines = self._load_index_row(), None
        if data is None:
            row = _build_deleted_file_row(row)
        elif row.get("digest") != compute_file_digest(data):
            row, lines = self._import_content(data, row.get("versions", 0) + 1)
        if self._signature is False or row.get("digest", "") != self.index.digest:
            self.load_count += 1
            self._set_initial_state(row, signature, lines)
        self._signature = signature

    def get_current_take(self, key: str) -> Take | None:
        """Return the current take of `key`. A take that the cache has lost is restored from the file."""
        take, shown_ids = self.takes.get_current_take(key), self.current_take_ids.get(key)
        if (
            not shown_ids
            or (take and take.id in shown_ids)
            or shown_ids.split()[0] in self.takes.get_takes_by_id(key)
        ):
            return take
        with self.cache.transaction():
            if not self._is_repaired:
                self._is_repaired = True
                self.cache.check_integrity()
                self.reload_if_modified()
                self._restore_lost_rows()
        return self.takes.get_current_take(key)

    def load_initial_lines(self) -> list[Line]:
        """Return the lines of the file as this run found it."""
        if self._initial_lines is None:
            lines = self.versions.load_lines(self._initial_version) if self._initial_version else []
            self._initial_lines = self._restore_lost_rows() if lines is None else lines
        return self._initial_lines

    def check_writable(self) -> None:
        """Raise `ConfigError` if a new take could not be stored."""
        self.cache.reopen_if_deleted()
        reason = self.cache.unwritable_reason or (
            "" if os.access(self.root, os.W_OK) else "Permission denied"
        )
        if reason:
            raise ConfigError(
                f"A new reply for {self.name!r} could not be stored in {self.root} ({reason}), so no request "
                "was made. Make it writable, free disk space, choose another with --dir, or use --live."
            )

    def create_draft(self, lines: list[Line], labels: Labels) -> Draft:
        """Render `lines`, with the visit `labels` on their tool results."""
        from chatscript.replay.transcript.drafts import build_draft
        from chatscript.replay.transcript.rendering import render_transcript

        lines = apply_labels(flag_replaced_takes(lines, self._get_current_id), labels)
        return build_draft(lines, render_transcript(self.name, lines))

    def commit_draft(self, draft: Draft, cause: str, has_unused_lines: bool, visits: Labels = _EMPTY) -> None:
        """Make `draft` the file and its latest version. `visits` are this process's. Needs a transaction."""
        if draft.summary["digest"] != self.index.digest:
            if len(draft.data) > MAX_BYTES:
                raise ConfigError("a transcript has at most 1 GiB. Use several conversation names.")
            self.load_initial_lines()  # they may have to be read from the file, so before it is replaced
            check_inside(self.root, self.path)
            write_atomically(self.path, draft.data, locked=not self.cache.unwritable_reason)
            # A run makes one version.
            self.written_version = self.written_version or self.index.version_count + 1
        elif has_unused_lines == self.index.has_unused_lines:
            return
        if visits and (parent := get_parent_process()):
            draft.summary["siblings"] = [parent.pid, visits]
        row = self._store_version(
            draft, self.written_version or self.index.version_count, cause, has_unused_lines
        )
        previous_take_ids = self.current_take_ids
        self._set_index(row, self._read_stat_signature())
        self._warn_of_dropped_edits(previous_take_ids.keys() - self.current_take_ids.keys())

    def _warn_of_dropped_edits(self, dropped_keys: set[str]) -> None:
        """Warn of each manual edit under one of `dropped_keys`, unless the file shows it under another."""
        if not dropped_keys:
            return
        reported_ids = set(" ".join(self.current_take_ids.values()).split())
        for turn, entry in iter_edits(self.load_initial_lines()):
            if entry.key in dropped_keys and entry.take and entry.take.id not in reported_ids:
                reported_ids.add(entry.take.id)
                label = f"{self.name}:{turn}"
                message = (
                    f"The edit of {label} is no longer used, and has left the transcript: "
                    f"{truncate_line(entry.take.text)}\nSee it with `chatscript show "
                    f"{self.name}@{self._initial_version}`, or restore it with `takes {label}` and `pick`."
                )
                warnings.warn(message, ChatscriptWarning, stacklevel=1)

    def _load_index_row(self) -> Json:
        return self.cache.get(get_index_key(self.stem)) or {}

    def _read_stat_signature(self) -> _StatSignature:
        """Return the file's signature. Raise `ConfigError` unless it is regular and within `MAX_BYTES`."""
        try:
            status = os.stat(self.path)
        except FileNotFoundError, NotADirectoryError:
            return None
        except OSError as error:
            raise ConfigError(f"Cannot read {self.path}: {error.strerror}.") from None
        if status.st_size > MAX_BYTES or not S_ISREG(status.st_mode):
            raise ConfigError(f"Cannot read {self.path}: a transcript is a regular file of at most 1 GiB.")
        return status.st_mtime_ns, status.st_size, status.st_ino

    def _read_bytes(self) -> bytes | None:
        try:
            with open(self.path, "rb", buffering=0) as file:
                return file.read()
        except FileNotFoundError, NotADirectoryError:
            return None
        except OSError as error:
            raise ConfigError(f"Cannot read {self.path}: {error.strerror}.") from None

    def _read_complete_file(self) -> tuple[_StatSignature, bytes | None]:
        """Return the file's signature and content. Read it again while another program may be writing it."""
        start = time.monotonic()
        while True:
            signature, data = self._read_stat_signature(), self._read_bytes()
            if signature is None or data is None:
                timeout = _CREATE_TIMEOUT if self.index.digest or data is not None else 0
            else:
                is_recent = time.time() - signature[0] / 1e9 < _WRITE_TIMEOUT
                timeout = _WRITE_TIMEOUT if is_recent and _is_truncated(data) else 0
            if time.monotonic() - start >= timeout:
                return signature, data
            time.sleep(0.005)

    def _set_initial_state(
        self, row: Json, signature: _StatSignature, lines: list[Line] | None = None
    ) -> None:
        self._initial_version = row["versions"] if "digest" in row else 0
        self._initial_lines, self.written_version = lines, 0
        self.initial_labels = row.get("visits", _EMPTY)
        if "siblings" in row and (parent := get_parent_process()) and row["siblings"][0] == parent.pid:
            self.sibling_visits = row["siblings"][1]
        self._set_index(row, signature)

    def _set_index(self, row: Json, signature: _StatSignature) -> None:
        self.index, self.current_take_ids = Index.from_row(row), row.get("shown", {})
        self.stored_labels, self._signature = row.get("visits", _EMPTY), signature

    def _import_content(self, data: bytes, version: int) -> tuple[Json, list[Line]]:
        """Parse `data`, make its takes current, and store it as `version`. Return its index row and lines."""
        from chatscript.replay.transcript.drafts import build_draft
        from chatscript.replay.transcript.parsing import parse_transcript

        check_inside(self.root, self.path)
        if has_conflict := re.search(rb"(?m)^<{7}", data):
            from chatscript.replay.transcript.conflicts import parse_conflict

            document, entries = parse_conflict(data, self.path)
        else:
            document = parse_transcript(data, self.path)
            entries = [*iter_recorded_entries(document.lines), *(edit.entry for edit in document.edits)]
        self.name = self.name or document.name
        takes_by_key: dict[str, list[tuple[Take, bool]]] = {}
        for entry in entries:
            if entry.take and not entry.origin:
                takes_by_key.setdefault(entry.key, []).append((entry.take, not entry.replaced))
        for key, takes in takes_by_key.items():
            self.takes.import_takes(key, takes)
        lines = apply_labels(
            flag_replaced_takes(document.lines, self._get_current_id), read_labels(document.lines)
        )
        draft = build_draft(lines, data)
        if has_conflict:
            draft.summary["conflict"] = True
        return self._store_version(draft, version, IMPORT_CAUSE), lines

    def _restore_lost_rows(self) -> list[Line]:
        """Restore the rows that the cache has lost, and return the file's lines."""
        with self.cache.transaction():
            _, data = self._read_complete_file()
            return (
                self._import_content(data, self.written_version or self._initial_version)[1] if data else []
            )

    def _get_current_id(self, key: str) -> str:
        take = self.takes.get_local_current_take(key)
        return take.id if take else ""

    def _store_version(self, draft: Draft, version: int, cause: str, has_unused_lines: bool = False) -> Json:
        """Store `draft` as `version` and as the file's index, and return the index row."""
        signature = self._read_stat_signature()
        row = {
            "name": self.name,
            **draft.summary,
            "stamp": signature,
            "versions": version,
            "untidy": has_unused_lines,
        }
        self.versions.save_version(version, draft.packed, cause)
        self.cache.set(get_index_key(self.stem), row)
        return row


def _is_truncated(data: bytes) -> bool:
    """Return whether `data` starts as a rendered transcript does, and lacks its last text line."""
    return b"format:".startswith(data[:7]) and data.rfind(b"\nend: true") < 0


def _build_deleted_file_row(row: Json) -> Json:
    """Return the part of an index row that is still valid once its file is deleted."""
    return {"versions": row.get("versions", 0)}
