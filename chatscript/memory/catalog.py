"""Listing the collections of the run's directory, and deleting them or some of their exchanges."""

import os
from collections import Counter

from chatscript.core.run import get_run
from chatscript.errors import ConfigError, format_suggestion
from chatscript.memory.collection import open_backend
from chatscript.replay.memory_rows import CatalogEntry, MemoryRows
from chatscript.replay.store import open_directory


def list_indexes() -> list[CatalogEntry]:
    return MemoryRows(open_directory().cache).list_catalog()


def count_exchanges() -> Counter[str]:
    """Return the number of exchanges in each collection, by collection name."""
    if not os.path.isdir(get_run().config.directory):
        return Counter()
    counts = MemoryRows(open_directory().cache).count_exchanges()
    counts.update({index.name: 0 for index in list_indexes()})
    return counts


def get_collection_indexes(name: str) -> list[CatalogEntry]:
    """Return the indexes of the collection `name`. Raise `ConfigError` if it does not exist."""
    exchange_counts = count_exchanges()
    if name not in exchange_counts:
        hint = format_suggestion(name, exchange_counts) or " `chatscript memory list` shows them all."
        raise ConfigError(f"There is no collection {name!r} in {get_run().config.directory}.{hint}")
    return [index for index in list_indexes() if index.name == name]


def delete_collection(name: str, qdrant: str | None) -> None:
    """Delete the collection `name`. Its Qdrant indexes stay in the catalog unless `qdrant` gives the URL."""
    rows = MemoryRows(open_directory().cache)
    rows.cache.check_writable()
    reachable_indexes = [
        index for index in get_collection_indexes(name) if index.backend == "embedded" or qdrant
    ]
    rows.forget_exchanges(name)
    for index in reachable_indexes:
        open_backend(index.id, None if index.backend == "embedded" else qdrant).drop_collection()
        rows.delete_catalog_entry(index)
    rows.cache.compact()


def delete_exchanges(exchanges: list[tuple[str, str]]) -> None:
    """Delete `exchanges`, as (collection, id) pairs, from every index. Call this in a transaction."""
    rows = MemoryRows(open_directory().cache)
    for index in rows.list_catalog():
        if not (ids := [exchange_id for name, exchange_id in exchanges if name == index.name]):
            continue
        if index.backend == "embedded":
            open_backend(index.id).commit_sources(dict.fromkeys(ids, ("", ())))
        else:  # the Qdrant URL is not stored, so the next search of that index deletes them
            for exchange_id in ids:
                rows.mark_forgotten(exchange_id)
