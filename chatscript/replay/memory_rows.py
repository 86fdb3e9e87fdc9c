"""The rows that memories keep in the cache: exchanges, the catalog of collections, and documents' stamps."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from chatscript.core.messages import Json
from chatscript.replay.cache import Cache
from chatscript.replay.transcript.index import get_transcript_label

# The transcript's label follows this prefix, as in the other rows that `cache forget` removes.
_EXCHANGE_PREFIX = "exchange\n"
_FORGOTTEN_PREFIX = "forgotten\n"
_COLLECTION_PREFIX = "collection\n"


class Exchange(NamedTuple):
    """A question and its reply, as `Recall` stores them. The field names are stored."""

    collection: str
    conversation: str
    digest: str
    mark: str  # the reference of the reply's take
    after: str  # the id of the exchange that the script had passed last
    time: float
    question: str
    reply: str


class CatalogEntry(NamedTuple):
    """A collection's vectors under one embedding model, in one kind of backend."""

    id: str
    backend: str  # "embedded" or "qdrant"
    name: str
    model_and_server: Json


class MemoryRows:
    """Reads and writes the memories' rows in `cache`. An exchange's row key is opaque to callers."""

    def __init__(self, cache: Cache) -> None:
        self.cache = cache

    def add_exchange(self, stem: str, exchange_id: str, exchange: Exchange) -> None:
        """Store `exchange` under the transcript `stem`, unless it is stored already or was forgotten."""
        label, collection = get_transcript_label(stem), json.dumps(exchange.collection)
        row_key = f"{_EXCHANGE_PREFIX}{label}\n{collection}\n{exchange_id}"

        def is_new() -> bool:
            return row_key not in self.cache and _FORGOTTEN_PREFIX + exchange_id not in self.cache

        if is_new():  # a replay takes no lock
            with self.cache.transaction():
                if is_new():
                    self.cache.set(row_key, exchange._asdict())

    def load_exchange(self, row_key: str) -> Exchange | None:
        row = self.cache.get(row_key)
        return Exchange(**row) if row else None

    def list_exchanges(self, collection: str) -> tuple[dict[str, str], set[str]]:
        """Return the row key of each of a collection's exchanges by id, and the ids of all forgotten ones."""
        row_keys, suffix = self.cache.keys(""), f"\n{json.dumps(collection)}\n"
        stored = (key for key in row_keys if key.startswith(_EXCHANGE_PREFIX) and key[:-32].endswith(suffix))
        forgotten_ids = {key[-32:] for key in row_keys if key.startswith(_FORGOTTEN_PREFIX)}
        return {key[-32:]: key for key in stored}, forgotten_ids

    def count_exchanges(self) -> Counter[str]:
        """Return the number of exchanges in each collection."""
        return Counter(collection for collection, _ in find_exchanges(self.cache.keys(_EXCHANGE_PREFIX)))

    def forget_exchanges(self, collection: str) -> None:
        """Delete every exchange of `collection`, so that no replay stores it again."""
        with self.cache.transaction():
            for exchange_id, row_key in self.list_exchanges(collection)[0].items():
                self.cache.delete(row_key)
                self.mark_forgotten(exchange_id)

    def mark_forgotten(self, exchange_id: str) -> None:
        """Prevent a replay from storing `exchange_id` again. Call it inside a transaction."""
        self.cache.set(_FORGOTTEN_PREFIX + exchange_id, True)

    def add_catalog_entry(self, entry: CatalogEntry) -> None:
        if (row_key := _get_catalog_key(entry)) not in self.cache:
            with self.cache.transaction():
                self.cache.set(row_key, {"name": entry.name, "who": entry.model_and_server})

    def delete_catalog_entry(self, entry: CatalogEntry) -> None:
        self.cache.delete(_get_catalog_key(entry))

    def list_catalog(self) -> list[CatalogEntry]:
        rows = ((key.split("\n"), self.cache.get(key)) for key in self.cache.keys(_COLLECTION_PREFIX))
        return [CatalogEntry(parts[1], parts[2], row["name"], row["who"]) for parts, row in rows]

    def load_document_stamps(self, roots_digest: str) -> dict[str, list[Any]]:
        """Return each file's stamp and digest, by path, as the last scan of the same roots found them."""
        return self.cache.get(f"documents {roots_digest}") or {}

    def save_document_stamps(self, roots_digest: str, stamps: dict[str, list[Any]]) -> None:
        with self.cache.transaction():
            self.cache.set(f"documents {roots_digest}", stamps)


def find_exchanges(row_keys: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield the collection and the id of each exchange among `row_keys`."""
    for row_key in row_keys:
        if row_key.startswith(_EXCHANGE_PREFIX):
            yield json.loads(row_key.split("\n")[2]), row_key[-32:]


def format_mention(conversation: str) -> str:
    """Return the end of a recalled passage's heading. `cache forget` finds copies of the passage by it."""
    return f", in conversation {json.dumps(conversation, ensure_ascii=False)}]"


def _get_catalog_key(entry: CatalogEntry) -> str:
    return f"{_COLLECTION_PREFIX}{entry.id}\n{entry.backend}"
