"""Collections of passages, searched by meaning, by keyword or by both.

A collection is tied to one embedding model: under another, the same name is another collection, so vectors
never mix. Importing this module is cheap; making a `Collection` loads the store's libraries.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from math import inf
from typing import Literal

from chatscript.core.extras import require_extra
from chatscript.core.run import get_run
from chatscript.memory.backends import (
    MAX_KEYWORDS,
    Backend,
    Exclusions,
    Vector,
    compute_text_digest,
    extract_keywords,
)
from chatscript.memory.backends import Hit as Hit
from chatscript.memory.backends import Passage as Passage
from chatscript.memory.embedding import Embedder
from chatscript.replay.memory_rows import CatalogEntry, MemoryRows
from chatscript.replay.paths import check_inside
from chatscript.replay.store import open_directory

SearchMode = Literal["vector", "keyword", "both"]
_FUSION_DEPTH = 50  # the number of hits from each ranking that are fused
_RANK_CONSTANT = 60  # the usual constant of reciprocal rank fusion


class Collection:
    """Passages and their vectors. `store` is a Qdrant URL or client, or None for the embedded store."""

    def __init__(self, name: str, embedder: Embedder, store: object = None) -> None:
        self.name, self.embedder = name, embedder
        self.id = compute_text_digest(json.dumps([name, embedder.model_and_server]))[:16]
        self.backend = open_backend(self.id, store)
        self.is_embedded = store is None

    def get_source_versions(self) -> dict[str, str]:
        """Return the version of each source that has passages, or "" if its update was interrupted."""
        return self.backend.get_source_versions()

    def update_sources(self, sources: Mapping[str, tuple[str, Sequence[Passage]]], label: str = "") -> None:
        """Replace each source's content with its (version, passages). Show progress if `label` is set.

        Only texts that the collection lacks are embedded, and each batch is stored as it arrives.
        """
        passages_by_text = defaultdict(list)
        for _, passages in sources.values():
            for passage in passages:
                if passage.text.strip():
                    passages_by_text[passage.text].append(passage)

        def add_vectors(vectors: Iterable[tuple[str, Vector]]) -> None:
            if rows := [(passage, vector) for text, vector in vectors for passage in passages_by_text[text]]:
                self.backend.add_passages(rows)

        if passages_by_text:
            self._add_to_catalog()
            stored_vectors = self.backend.load_vectors(passages_by_text)
            add_vectors(stored_vectors.items())
            new_texts = [text for text in passages_by_text if text not in stored_vectors]
            for batch in self.embedder.embed_texts(new_texts, label):
                add_vectors((item.text, item.vector) for item in batch)
        self.backend.commit_sources(
            {source: (version, [p.id for p in passages]) for source, (version, passages) in sources.items()}
        )

    def delete_sources(self, sources: Iterable[str]) -> None:
        self.backend.commit_sources(dict.fromkeys(sources, ("", ())))

    def search_passages(
        self,
        query: str,
        limit: int = 5,
        by: SearchMode = "both",
        excluded: Exclusions = (),
        vector: Vector | None = None,
        min_cosine: float = -inf,
    ) -> list[Hit]:
        """Return up to `limit` hits, best first. `query` is embedded unless `vector` is given or unneeded.

        A passage whose cosine is below `min_cosine` can match by keyword only.
        """
        depth, rankings = max(limit, _FUSION_DEPTH) if by == "both" else limit, []
        if not query.strip() or not self.backend.count_passages():
            return []
        if by != "keyword":
            vector = vector or next(self.embedder.embed_texts([query]))[0].vector
            nearest_hits = self.backend.search_vectors(vector, depth, excluded)
            rankings.append([hit for hit in nearest_hits if hit.score >= min_cosine])
        if by != "vector":
            words = list(dict.fromkeys(extract_keywords(query)))[:MAX_KEYWORDS]
            rankings.append(self.backend.search_keywords(words, depth, excluded) if words else [])
        return (_fuse_rankings(rankings) if by == "both" else rankings[0])[:limit]

    def _add_to_catalog(self) -> None:
        """Record the collection for the `memory` commands. The store's URL is not recorded."""
        if can_write_store():
            entry = CatalogEntry(
                self.id,
                "embedded" if self.is_embedded else "qdrant",
                self.name,
                self.embedder.model_and_server,
            )
            MemoryRows(open_directory().cache).add_catalog_entry(entry)


def _fuse_rankings(rankings: list[list[Hit]]) -> list[Hit]:
    hits_by_id: dict[str, Hit] = {}
    for ranking in rankings:
        for rank, (passage, _) in enumerate(ranking, _RANK_CONSTANT + 1):
            earlier = hits_by_id.get(passage_id := passage.id)
            hits_by_id[passage_id] = Hit(passage, 1 / rank + (earlier.score if earlier else 0))
    return sorted(hits_by_id.values(), key=lambda hit: -hit.score)


def can_write_store() -> bool:
    """Return whether this run may write to its directory."""
    return get_run().mode.may_write and not open_directory().cache.unwritable_reason


def open_backend(collection_id: str, store: object = None) -> Backend:
    """Return the backend of `collection_id`: in Qdrant if `store` is given, otherwise embedded."""
    if store is not None:
        with require_extra("qdrant", "A Qdrant store"):
            from chatscript.memory.backends.qdrant import Qdrant
        return Qdrant(store, f"chatscript-{collection_id}")
    with require_extra("memory", "The embedded store"):
        from chatscript.memory.backends.embedded import Embedded
    path = os.path.join(get_run().config.directory, ".cache", "memory", f"{collection_id}.db")
    check_inside(get_run().config.directory, path)
    needs_copy = not can_write_store() and get_run().mode.may_request
    return Embedded(_create_temporary_copy(path) if needs_copy else path)


@cache
def _create_temporary_copy(path: str) -> str:
    """Copy `path` for a live run or a read-only directory. The copy is deleted when the process exits."""
    import atexit
    import shutil
    import tempfile

    directory = tempfile.mkdtemp(prefix="chatscript-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    copy_path = os.path.join(directory, "copy.db")
    return shutil.copyfile(path, copy_path) if os.path.exists(path) else copy_path
