"""A collection in Qdrant: a point for each passage, with a dense vector and a sparse one of its words."""

import json
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import batched
from typing import Any
from urllib.parse import unquote, urlsplit
from zlib import crc32

from qdrant_client import QdrantClient, models
from qdrant_client.http.exceptions import ApiException

from chatscript.core.forking import call_after_fork
from chatscript.errors import ConfigError
from chatscript.memory.backends import Exclusions, Hit, Passage, Vector, compute_text_digest, extract_keywords

_POINTS_PER_REQUEST = 256


@cache
def _get_client(url: str) -> QdrantClient:
    """Return a client for `url`, whose password is the API key."""
    try:
        parts = urlsplit(url)
        public_url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        api_key = unquote(parts.password or parts.username or "")
        return QdrantClient(public_url, api_key=api_key or None, timeout=60, check_compatibility=False)
    except ValueError:
        raise ConfigError("store= is not a valid URL. It looks like https://:API_KEY@HOST:6333.") from None


call_after_fork(_get_client.cache_clear)


class Qdrant:
    """The `Backend` that stores the collection `name` in `store`, a Qdrant URL or client."""

    def __init__(self, store: Any, name: str) -> None:
        self.client: QdrantClient = _get_client(store) if isinstance(store, str) else store
        self.name = name

    @contextmanager
    def _begin_operation(self) -> Iterator[bool]:
        """Yield whether the collection exists, and convert the block's API errors to `ConfigError`."""
        try:
            yield self.client.collection_exists(self.name)
        except ApiException as error:
            reason = " ".join(str(error).split())
            if api_key := self.client.init_options.get("api_key"):
                reason = reason.replace(api_key, "***")
            raise ConfigError(
                f"Cannot use the Qdrant store: {reason}. Check store=, and that the server is up."
            ) from None

    def _scroll_points(
        self, point_filter: models.Filter | None, fields: list[str], with_vectors: bool = False
    ) -> Iterator[Any]:
        offset = None
        with self._begin_operation() as has_more:
            while has_more:
                points, offset = self.client.scroll(
                    self.name,
                    point_filter,
                    limit=_POINTS_PER_REQUEST if with_vectors else 10_000,
                    offset=offset,
                    with_payload=fields,
                    with_vectors=["dense"] if with_vectors else False,
                )
                yield from points
                has_more = offset is not None

    def get_source_versions(self) -> dict[str, str]:
        versions: dict[str, str] = {}
        for point in self._scroll_points(None, ["source", "version"]):
            source, version = json.loads(point.payload["source"]), point.payload["version"]
            versions[source] = min(version, versions.get(source, version))
        return versions

    def load_vectors(self, texts: Collection[str]) -> dict[str, Vector]:
        texts_by_digest = {compute_text_digest(text): text for text in texts}
        digest_filter = models.Filter(must=_match_any("digest", texts_by_digest))
        points = self._scroll_points(digest_filter, ["digest"], with_vectors=True)
        return {
            texts_by_digest[point.payload["digest"]]: array("f", point.vector["dense"]) for point in points
        }

    def add_passages(self, rows: Sequence[tuple[Passage, Vector]]) -> None:
        with self._begin_operation() as exists:
            if not exists:
                self._create_collection(len(rows[0][1]))
            for batch in batched(rows, _POINTS_PER_REQUEST, strict=False):
                self.client.upsert(self.name, [_build_point(*row) for row in batch])

    def _create_collection(self, dimension: int) -> None:
        try:
            self.client.create_collection(
                self.name,
                {"dense": models.VectorParams(size=dimension, distance=models.Distance.COSINE)},
                {"words": models.SparseVectorParams(modifier=models.Modifier.IDF)},
            )
        except ApiException:
            if not self.client.collection_exists(self.name):  # another process may have made it
                raise
        options = self.client.init_options
        if options.get("location") != ":memory:" and not options.get("path"):  # local mode has no indexes
            for field in ("source", "digest"):
                self.client.create_payload_index(self.name, field, models.PayloadSchemaType.KEYWORD)

    def commit_sources(self, sources: Mapping[str, tuple[str, Collection[str]]]) -> None:
        by_version = defaultdict(list)
        for source, (version, ids) in sources.items():
            if ids:
                by_version[version].append(source)
        point_ids = [_format_uuid(passage_id) for _, ids in sources.values() for passage_id in ids]
        retained = models.HasIdCondition(has_id=[*point_ids])
        with self._begin_operation() as exists:
            if exists and sources:
                stale = models.Filter(must=_match_sources(sources), must_not=retained)
                self.client.delete(self.name, stale)
                for version, names in by_version.items():
                    self.client.set_payload(
                        self.name, {"version": version}, models.Filter(must=_match_sources(names))
                    )

    def search_vectors(self, vector: Vector, limit: int, excluded: Exclusions) -> list[Hit]:
        return self._query_hits(vector.tolist(), "dense", limit, excluded)

    def search_keywords(self, words: Sequence[str], limit: int, excluded: Exclusions) -> list[Hit]:
        return self._query_hits(_build_sparse_vector(words), "words", limit, excluded)

    def _query_hits(self, query: Any, using: str, limit: int, excluded: Exclusions) -> list[Hit]:
        point_filter = models.Filter(must_not=_match_sources(excluded)) if excluded else None
        with self._begin_operation() as exists:
            if not exists:
                return []
            points: Any = self.client.query_points(
                self.name, query, using, query_filter=point_filter, limit=limit
            ).points
        return [Hit(Passage(*json.loads(point.payload["passage"])), point.score) for point in points]

    def count_passages(self) -> int:
        with self._begin_operation() as exists:
            return self.client.count(self.name).count if exists else 0

    def drop_collection(self) -> None:
        with self._begin_operation() as exists:
            if exists:
                self.client.delete_collection(self.name)


def _match_any(field: str, values: Collection[str]) -> models.FieldCondition:
    return models.FieldCondition(key=field, match=models.MatchAny(any=list(values)))


def _match_sources(sources: Collection[str]) -> models.FieldCondition:
    return _match_any("source", [*map(json.dumps, sources)])


def _format_uuid(passage_id: str) -> str:
    return f"{passage_id[:8]}-{passage_id[8:12]}-{passage_id[12:16]}-{passage_id[16:20]}-{passage_id[20:]}"


def _build_point(passage: Passage, vector: Vector) -> models.PointStruct:
    payload = {
        "passage": json.dumps(passage),
        "source": json.dumps(passage.source),
        "digest": compute_text_digest(passage.text),
        "version": "",
    }
    vectors: Any = {"dense": vector.tolist(), "words": _build_sparse_vector(extract_keywords(passage.text))}
    return models.PointStruct(id=_format_uuid(passage.id), vector=vectors, payload=payload)


def _build_sparse_vector(words: Sequence[str]) -> models.SparseVector:
    """Return the BM25 term-frequency weights of `words`. Qdrant multiplies them by the IDF."""
    counts = Counter(crc32(word.encode()) for word in words)
    return models.SparseVector(indices=list(counts), values=[n * 2.2 / (n + 1.2) for n in counts.values()])
