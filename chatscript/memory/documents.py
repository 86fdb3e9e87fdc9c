"""Finding the files that a `Knowledge` covers, and a version of them that is cheap to check on every turn."""

import json
import os
import time
from codecs import BOM_UTF8
from fnmatch import fnmatch
from typing import NamedTuple

from chatscript.core import events
from chatscript.core.run import emit, get_run
from chatscript.core.text import compute_digest
from chatscript.errors import ConfigError
from chatscript.replay.memory_rows import MemoryRows
from chatscript.replay.store import open_directory

SUFFIXES = (".txt", ".text", ".rst", ".md", ".markdown", ".html", ".htm", ".pdf")
MAX_BYTES = 500_000_000
_MIN_AGE_NS = 20_000_000  # file times are coarse, so a second write within this time may not change them
FileStamp = list[int]  # empty for a file that changed too recently to be trusted


class Root(NamedTuple):
    """A path or glob as the user gave it, split at its first wildcard."""

    original: str
    base: str  # absolute
    source_prefix: str  # replaces `base` in source names; empty if `base` was given as an absolute path
    pattern: tuple[str, ...]

    @classmethod
    def from_path(cls, path: str) -> Root:
        parts = os.path.normpath(path).split(os.sep)
        wildcard_indexes = (i for i, part in enumerate(parts) if set(part) & set("*?["))
        is_literal = os.path.lexists(os.path.expanduser(path))
        split_index = len(parts) if is_literal else next(wildcard_indexes, len(parts))
        base = os.sep.join([*parts[:split_index], ""])
        expanded = os.path.expanduser(base)
        prefix = "" if os.path.isabs(expanded) else "/".join(parts[:split_index])
        pattern = tuple(parts[split_index:])
        return cls(path, os.path.abspath(expanded), "" if prefix == "." else prefix, pattern)


class Document(NamedTuple):
    """A file's source name and the digest of its content."""

    source: str  # as the model and the transcript name it
    digest: str


class Scan:
    """A snapshot of the documents under some roots. Only files whose stamp has changed are read."""

    def __init__(self, roots: tuple[Root, ...]) -> None:
        self.documents: dict[str, Document] = {}  # by absolute path
        self.skipped: list[str] = []  # the reason for each skipped file
        self.missing: list[str] = []
        self._stamps: dict[str, FileStamp] = {}  # of each file and directory that was scanned
        self._excluded_directories = {os.path.realpath(get_run().config.directory)}
        rows = MemoryRows(open_directory().cache) if get_run().mode.may_read else None
        roots_digest = _compute_short_digest(json.dumps(roots).encode())
        self._saved_stamps = rows.load_document_stamps(roots_digest) if rows else {}
        for root in roots:
            self._add_root(root)
        stamps = {path: [self._stamps[path], document.digest] for path, document in self.documents.items()}
        if rows and stamps != self._saved_stamps:
            rows.save_document_stamps(roots_digest, stamps)
        self.version = _compute_short_digest(json.dumps(sorted(self.documents.values())).encode())

    def is_current(self) -> bool:
        """Return whether no scanned file or directory has changed."""
        return [*map(_get_stamp, self._stamps)] == [*self._stamps.values()]

    def _record_stamp(self, path: str) -> FileStamp:
        emit(events.FileDependency(path))
        stamp = _get_stamp(path)
        self._stamps[path] = stamp if abs(time.time_ns() - stamp[0]) > _MIN_AGE_NS else []
        return self._stamps[path]

    def _add_root(self, root: Root) -> None:
        self._record_stamp(root.base)
        if os.path.isdir(root.base):
            pattern = root.pattern or ("**",)
            pattern = (*pattern, "*") if pattern[-1] == "**" else pattern
            self._scan_directory(root.base, root.source_prefix, pattern)
        elif os.path.exists(root.base) and not root.pattern:
            self._add_file(root.base, root.source_prefix or os.path.basename(root.base))
        else:
            self.missing.append(root.original)

    def _scan_directory(self, directory: str, source_prefix: str, pattern: tuple[str, ...]) -> None:
        if os.path.realpath(directory) in self._excluded_directories:
            return
        self._record_stamp(directory)
        try:
            entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
        except OSError as error:
            self.skipped.append(f"Cannot read {directory}: {error.strerror}.")
            return
        is_recursive = pattern[0] == "**"
        name_pattern, *rest = pattern[1:] if is_recursive else pattern
        for entry in entries:
            if entry.name.startswith(".") or entry.name.lower() == "openai.json":
                continue
            source = f"{source_prefix}/{entry.name}" if source_prefix else entry.name
            matches = fnmatch(entry.name, name_pattern)
            is_directory = os.path.isdir(entry.path)
            if not ((is_recursive and is_directory) or (matches and is_directory == bool(rest))):
                continue
            if entry.is_symlink():  # a link in an untrusted repository could point to any of the user's files
                self.skipped.append(f"{source} is a link. Name it to have it read.")
            elif is_directory:
                if is_recursive:
                    self._scan_directory(entry.path, source, pattern)
                if matches and rest:
                    self._scan_directory(entry.path, source, tuple(rest))
            elif name_pattern == "*" and not entry.name.lower().endswith(SUFFIXES):
                self.skipped.append(f"{source} is not text, Markdown, HTML or PDF, by its name.")
            else:
                self._add_file(entry.path, source)

    def _add_file(self, path: str, source: str) -> None:
        stamp = self._record_stamp(path)
        saved_stamp, digest = self._saved_stamps.get(path, ([], ""))
        if not stamp or stamp != saved_stamp:
            try:
                data = read_document(path)
            except ConfigError as error:
                self.skipped.append(str(error))
                return
            # The digest ignores the BOM and line endings, which differ between checkouts.
            digest = _compute_short_digest(data.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n"))
        self.documents.setdefault(path, Document(source, digest))


_scans: dict[tuple[object, ...], Scan] = {}


def scan_documents(roots: tuple[Root, ...]) -> Scan:
    """Return a scan of `roots`, reusing the previous one if nothing has changed."""
    key = (get_run().config.directory, *roots)
    if key not in _scans or not _scans[key].is_current():
        _scans[key] = Scan(roots)
    return _scans[key]


def read_document(path: str) -> bytes:
    from chatscript.replay.media import read_input

    return read_input(path, MAX_BYTES)


def _get_stamp(path: str) -> FileStamp:
    try:
        status = os.stat(path)
    except OSError:
        return [0]
    return [status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino]


def _compute_short_digest(data: bytes) -> str:
    return compute_digest(data)[:16]
