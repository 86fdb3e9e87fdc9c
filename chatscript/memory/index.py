"""Synchronising the collection with the documents, and searching them.

A project's documents share one collection, so a file that two memories name is embedded once.
"""

import os
import warnings
from typing import NamedTuple

from chatscript.core import events
from chatscript.core.forking import ForkSafeLock
from chatscript.core.run import emit, get_run
from chatscript.core.text import escape_controls
from chatscript.errors import ChatscriptWarning, ConfigError
from chatscript.memory.backends import compute_text_digest
from chatscript.memory.collection import Collection, Passage, SearchMode
from chatscript.memory.documents import Scan
from chatscript.memory.embedding import Embedder

_MAX_LISTED_REASONS = 50
_update_lock = ForkSafeLock()  # without it, threads that miss together each pay for the same passages
_empty_documents: dict[tuple[str, str], str] = {}  # (path, digest) of a file with no passages -> error or ""


class Excerpt(NamedTuple):
    """A retrieved passage. Excerpts sort in reading order, and `page` is 0 outside a PDF."""

    source: str
    position: int
    page: int
    text: str

    def __str__(self) -> str:
        return f"[{escape_controls(self.source)}{f', page {self.page}' if self.page else ''}]\n{self.text}"


class Index:
    """The searchable passages of the documents in `scan`. Creating it embeds those that changed."""

    def __init__(self, scan: Scan, embedder: Embedder, store: object = None) -> None:
        # A server may hold the documents of other projects too.
        name = (
            "documents"
            if store is None
            else f"documents-{compute_text_digest(get_run().config.directory)[:8]}"
        )
        self._collection = Collection(name, embedder, store)
        # Paths are relative where possible, so that a moved project keeps its vectors.
        prefix = get_run().config.project_directory + os.sep
        self._documents = {path.removeprefix(prefix): document for path, document in scan.documents.items()}
        with _update_lock:
            self._other_sources = self._update_collection()
        reasons = (
            _empty_documents.get((path, document.digest)) for path, document in self._documents.items()
        )
        unreadable = [*filter(None, reasons)]
        if len(unreadable) == len(self._documents):
            raise ConfigError(_format_reasons("Knowledge can read none of its documents:", unreadable))
        if skipped := [*unreadable, *dict.fromkeys(scan.skipped)]:
            warnings.warn(_format_reasons("Knowledge left out:", skipped), ChatscriptWarning, stacklevel=1)

    def search_excerpts(self, question: str, limit: int, by: SearchMode = "vector") -> list[Excerpt]:
        """Return up to `limit` excerpts, best first. Vector search alone did best in `make retrieval`."""
        return [
            Excerpt(document.source, meta["position"], meta["page"], passage.text)
            for passage, _ in self._collection.search_passages(question, limit, by, self._other_sources)
            if (document := self._documents.get(passage.source)) and (meta := passage.meta)
        ]

    def _update_collection(self) -> list[str]:
        """Embed changed documents, delete missing ones, and return the sources of other memories."""
        stored_versions = self._collection.get_source_versions()
        changed = {
            path: document.digest
            for path, document in self._documents.items()
            if stored_versions.get(path) != document.digest
            and (path in stored_versions or (path, document.digest) not in _empty_documents)
        }
        updates = {}
        for done_count, (path, version) in enumerate(changed.items(), 1):
            updates[path] = (version, _load_passages(path, version))
            emit(events.Progress("Reading documents", done_count, len(changed)))
        if updates:
            self._collection.update_sources(updates, "Embedding passages")
        other_sources = stored_versions.keys() - self._documents.keys()
        # Deletion comes last, so that a renamed file reuses the vectors of its old path.
        root = get_run().config.project_directory
        deleted_paths = {path for path in other_sources if not os.path.exists(os.path.join(root, path))}
        if deleted_paths:
            self._collection.delete_sources(deleted_paths)
        return sorted(other_sources - deleted_paths)


def _load_passages(path: str, version: str) -> list[Passage]:
    from chatscript.memory.passages import split_document

    try:
        chunks, reason = split_document(os.path.join(get_run().config.project_directory, path)), ""
    except ConfigError as error:
        chunks, reason = [], str(error)
    if not chunks:
        _empty_documents[path, version] = reason
    return [Passage(text, path, {"position": i, "page": page}) for i, (page, text) in enumerate(chunks)]


def _format_reasons(heading: str, reasons: list[str]) -> str:
    omitted_count = len(reasons) - _MAX_LISTED_REASONS
    footer = [f"and {omitted_count:,} more"] if omitted_count > 0 else []
    return escape_controls("\n  ".join([heading, *reasons[:_MAX_LISTED_REASONS], *footer]))
