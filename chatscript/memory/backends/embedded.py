"""A collection in one SQLite file, searched with sqlite-vec and FTS5.

It goes through APSW, which brings its own SQLite: many builds of Python's cannot load an extension.
Each operation has its own connection, so threads, forks and processes need nothing more.
"""

import json
import os
from array import array
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

import apsw
import sqlite_vec

from chatscript.errors import ConfigError
from chatscript.memory.backends import Exclusions, Hit, Passage, Vector, compute_text_digest

# Above this many vector components in total, a search shortlists by sign bits before comparing in full.
MAX_EXACT_COMPONENTS = 4_000_000
SHORTLIST_SIZE = 3000

_SCHEMA = """
CREATE TABLE IF NOT EXISTS passages (
    n INTEGER PRIMARY KEY, id TEXT UNIQUE, digest TEXT, source TEXT, version TEXT, time REAL,
    meta TEXT, text TEXT
);
CREATE INDEX IF NOT EXISTS by_source ON passages (source, version);
CREATE INDEX IF NOT EXISTS by_digest ON passages (digest);
CREATE INDEX IF NOT EXISTS by_time ON passages (time);
CREATE TABLE IF NOT EXISTS vectors (n INTEGER PRIMARY KEY, vector BLOB);
CREATE TABLE IF NOT EXISTS signs (n INTEGER PRIMARY KEY, bits BLOB);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(
    text, content=passages, content_rowid=n, tokenize='porter unicode61'
);
INSERT INTO words (words, rank) VALUES ('secure-delete', 1);
CREATE TRIGGER IF NOT EXISTS forget AFTER DELETE ON passages BEGIN
    INSERT INTO words (words, rowid, text) VALUES ('delete', old.n, old.text);
    DELETE FROM vectors WHERE n = old.n;
    DELETE FROM signs WHERE n = old.n;
END;
PRAGMA user_version = 1;
"""
_JSON_ITEMS = "(SELECT value FROM json_each({}))"


class Embedded:
    """The `Backend` that stores a collection in the SQLite file at `path`."""

    def __init__(self, path: str) -> None:
        self.path = path

    @contextmanager
    def _open_transaction(self, write: bool = False) -> Iterator[apsw.Connection]:
        """Yield a connection in a transaction. Reading a missing collection creates no file."""
        try:
            if write:
                os.makedirs(os.path.dirname(self.path), exist_ok=True)
            with closing(apsw.Connection(self.path if write or os.path.exists(self.path) else "")) as db:
                db.set_busy_timeout(120_000)
                db.enable_load_extension(True)
                db.load_extension(sqlite_vec.loadable_path())
                db.enable_load_extension(False)
                for name, value in (("page_size", 16384), ("secure_delete", 1), ("mmap_size", 1 << 32)):
                    db.pragma(name, value)
                if not db.pragma("user_version"):
                    db.execute(f"BEGIN IMMEDIATE; {_SCHEMA} COMMIT")
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield db
                db.execute("COMMIT")
        except (apsw.Error, OSError) as error:
            raise ConfigError(
                f"Cannot use {self.path}: {error}. Check its permissions and the free space. "
                "If it is damaged, delete it, and its passages are embedded again."
            ) from None

    def get_source_versions(self) -> dict[str, str]:
        with self._open_transaction() as db:
            rows: Any = db.execute("SELECT source, min(version) FROM passages GROUP BY source")
            return {json.loads(source): version for source, version in rows}

    def load_vectors(self, texts: Collection[str]) -> dict[str, Vector]:
        texts_by_digest = {compute_text_digest(text): text for text in texts}
        with self._open_transaction() as db:
            rows: Any = db.execute(
                "SELECT digest, vector FROM passages JOIN vectors USING (n) "
                f"WHERE digest IN {_JSON_ITEMS.format('?')}",
                [json.dumps(list(texts_by_digest))],
            )
            return {texts_by_digest[key]: array("f", vector) for key, vector in rows}

    def add_passages(self, rows: Sequence[tuple[Passage, Vector]]) -> None:
        with self._open_transaction(write=True) as db:
            dimension = db.execute("SELECT length(vector) / 4 FROM vectors LIMIT 1").get
            for passage, vector in rows:
                dimension = self._check_dimension(dimension, vector)
                text, source = passage.text.encode(errors="replace").decode(), json.dumps(passage.source)
                if row_id := db.execute(
                    "INSERT OR IGNORE INTO passages VALUES (NULL, ?, ?, ?, '', ?, ?, ?) RETURNING n",
                    [
                        passage.id,
                        compute_text_digest(text),
                        source,
                        passage.time,
                        json.dumps(passage.meta),
                        text,
                    ],
                ).get:
                    db.execute("INSERT INTO vectors VALUES (?, ?)", [row_id, vector.tobytes()])
                    db.execute(
                        "INSERT INTO signs VALUES (?, vec_quantize_binary(?))", [row_id, _pad_vector(vector)]
                    )
                    db.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", [row_id, text])

    def commit_sources(self, sources: Mapping[str, tuple[str, Collection[str]]]) -> None:
        if not os.path.exists(self.path):
            return
        with self._open_transaction(write=True) as db:
            for source, (version, ids) in sources.items():
                db.execute(
                    f"DELETE FROM passages WHERE source = :source AND id NOT IN {_JSON_ITEMS.format(':ids')};"
                    "UPDATE passages SET version = :version WHERE source = :source",
                    {"source": json.dumps(source), "version": version, "ids": json.dumps(list(ids))},
                )

    def search_vectors(self, vector: Vector, limit: int, excluded: Exclusions) -> list[Hit]:
        condition, bindings = _build_exclusion(excluded, "n")
        bindings |= {"vector": vector.tobytes(), "padded": _pad_vector(vector), "limit": limit}
        with self._open_transaction() as db:
            self._check_dimension(db.execute("SELECT length(vector) / 4 FROM vectors LIMIT 1").get, vector)
            if db.execute("SELECT count(*) FROM signs").get * len(vector) > MAX_EXACT_COMPONENTS:
                bindings["bits"] = db.execute("SELECT vec_quantize_binary(:padded)", bindings).get
                condition = (
                    f"n IN (SELECT n FROM signs WHERE {condition} "
                    "ORDER BY vec_distance_hamming(vec_bit(bits), vec_bit(:bits)) "
                    f"LIMIT {SHORTLIST_SIZE} + :limit)"
                )
            score_query = (
                f"SELECT n, 1 - vec_distance_cosine(vector, :vector) AS score FROM vectors WHERE {condition}"
            )
            return _query_hits(db, score_query, bindings)

    def search_keywords(self, words: Sequence[str], limit: int, excluded: Exclusions) -> list[Hit]:
        # The unary + keeps FTS5 from searching once for each allowed row.
        condition, bindings = _build_exclusion(excluded, "+rowid")
        bindings |= {"query": " OR ".join(f'"{word}"' for word in words), "limit": limit}
        with self._open_transaction() as db:
            score_query = f"SELECT rowid AS n, -bm25(words) AS score FROM words(:query) WHERE {condition}"
            return _query_hits(db, score_query, bindings)

    def count_passages(self) -> int:
        with self._open_transaction() as db:
            return int(db.execute("SELECT count(*) FROM signs").get)

    def drop_collection(self) -> None:
        for suffix in ("", "-journal"):
            with suppress(FileNotFoundError):
                os.remove(self.path + suffix)

    def _check_dimension(self, dimension: int | None, vector: Vector) -> int:
        if dimension and dimension != len(vector):
            raise ConfigError(
                f"{self.path} holds vectors of {dimension} numbers, and a model of the same name now gives "
                f"{len(vector)}. Delete that file, and its passages are embedded again."
            )
        return len(vector)


def _pad_vector(vector: Vector) -> bytes:
    """Return `vector` padded to a multiple of 64 components, whose signs sqlite-vec compares fastest."""
    return vector.tobytes() + bytes(4 * (-len(vector) % 64))


def _build_exclusion(excluded: Exclusions, id_column: str) -> tuple[str, dict[str, Any]]:
    if not excluded:
        return "TRUE", {}
    subquery = f"SELECT n FROM passages WHERE source IN {_JSON_ITEMS.format(':excluded')}"
    return f"{id_column} NOT IN ({subquery})", {"excluded": json.dumps([*map(json.dumps, excluded)])}


def _query_hits(db: apsw.Connection, score_query: str, bindings: dict[str, Any]) -> list[Hit]:
    rows: Any = db.execute(
        f"SELECT text, source, meta, time, score FROM ({score_query} ORDER BY score DESC LIMIT :limit) "
        "JOIN passages USING (n) ORDER BY score DESC, id",
        bindings,
    )
    return [
        Hit(Passage(text, json.loads(source), json.loads(meta), time), score)
        for text, source, meta, time, score in rows
    ]
