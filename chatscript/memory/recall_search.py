"""Searching the exchanges that `Recall` has stored. It is imported only when a search is not recorded."""

import os
import time
from collections.abc import Iterator
from textwrap import wrap
from typing import TYPE_CHECKING

from chatscript.core import tokens
from chatscript.core.run import get_run
from chatscript.core.single_flight import SingleFlight
from chatscript.memory import exchanges
from chatscript.memory.collection import Collection, Hit, Passage, SearchMode, can_write_store
from chatscript.memory.embedding import Embedder
from chatscript.memory.exchanges import SubsequentExchanges, ValidExchanges
from chatscript.memory.protocol import Context, get_turn
from chatscript.replay.memory_rows import Exchange, MemoryRows, format_mention
from chatscript.replay.store import open_directory

if TYPE_CHECKING:
    from chatscript.memory.recall import Recall

MAX_PASSAGES = 20
MIN_COSINE = 0.15  # below this, a passage is relevant only if it shares a keyword
_MAX_PASSAGE_CHARS = 1200
_MAX_QUERY_TOKENS = 1000

_indexing = SingleFlight()  # by collection


def recall_passages(recall: Recall, context: Context) -> str:
    """Return the best passages that fit in `recall.max_tokens`, oldest first, each with a heading."""
    turn = get_turn(context)
    if not turn.mode.may_read and not os.path.isdir(os.path.join(get_run().config.directory, ".cache")):
        return ""
    collection = Collection(recall.collection, Embedder(turn.settings, recall.model), recall.store)
    query = tokens.truncate_to_tokens(context.question, _MAX_QUERY_TOKENS)
    hits = search_exchanges(collection, query, MAX_PASSAGES, visibility=TurnVisibility(context))
    selected: list[tuple[float, str]] = []
    remaining_tokens = recall.max_tokens
    for passage, _ in hits:
        text = f"{format_heading(passage)}\n{passage.text}"
        if not selected or tokens.estimate_tokens(text) < remaining_tokens:
            selected.append((passage.time, tokens.truncate_to_tokens(text, remaining_tokens)))
            remaining_tokens -= tokens.estimate_tokens(text) + 1
    return "\n\n".join(text for _, text in sorted(selected))


def format_heading(passage: Passage) -> str:
    timestamp = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(passage.time))
    return f"[{timestamp}{format_mention((passage.meta or {})['conversation'])}"


class TurnVisibility:
    """Decides by digest which exchanges a turn may recall.

    Under its own conversation name, it may recall its earlier turns that are no longer sent, and lines from
    a chat. Any other line may hold its later turns from an earlier run, or be one that an edit is replacing.
    """

    def __init__(self, context: Context) -> None:
        turn = get_turn(context)
        past_digests = [turn.history.digests[end].hex() for end in turn.history.turn_ends]
        self.name = turn.name
        self.own_digests = set(past_digests[: context.since - 1])
        self.sent_digests = set(past_digests[context.since - 1 :])
        self.later_digests: set[str] = set()
        if transcript := turn.transcript:
            for line in transcript.file.load_initial_lines():
                digests = set(exchanges.iter_exchange_digests(line.entries))
                if not line.from_chat:
                    self.later_digests |= digests.difference(past_digests)
                elif digests.isdisjoint(past_digests):
                    self.own_digests |= digests

    def is_visible(self, conversation: str, digest: str) -> bool:
        return digest not in self.sent_digests and (conversation != self.name or digest in self.own_digests)


def search_exchanges(
    collection: Collection,
    query: str,
    limit: int,
    by: SearchMode = "both",
    visibility: TurnVisibility | None = None,
) -> list[Hit]:
    """Return the best passages of the valid exchanges. Invalid ones keep their vectors, for an undo."""
    rows, valid = MemoryRows(open_directory().cache), ValidExchanges()
    row_keys, forgotten_ids = rows.list_exchanges(collection.name)
    subsequent = SubsequentExchanges(row_keys, visibility.later_digests if visibility else set())

    def is_allowed(passage: Passage) -> bool:
        meta = passage.meta or {}
        if passage.source in forgotten_ids or "digest" not in meta:
            return False
        if visibility and not visibility.is_visible(meta["conversation"], meta["digest"]):
            return False
        exchange = rows.load_exchange(row_keys[passage.source]) if passage.source in row_keys else None
        if not exchange:  # in Qdrant, this means that another machine stored it
            return not collection.is_embedded
        return exchange in valid and exchange not in subsequent

    if not query.strip() or not _update_collection(collection, row_keys, forgotten_ids):
        return []
    vector = None if by == "keyword" else next(collection.embedder.embed_texts([query]))[0].vector
    excluded_sources: set[str] = set()
    while True:
        depth = limit + len(excluded_sources)
        hits = collection.search_passages(query, depth, by, excluded_sources, vector, MIN_COSINE)
        allowed_hits = [hit for hit in hits if is_allowed(hit.passage)]
        if len(allowed_hits) == len(hits) or len(allowed_hits) >= limit:
            return list(_deduplicate_hits(allowed_hits))[:limit]
        allowed_sources = {hit.passage.source for hit in allowed_hits}
        excluded_sources |= {hit.passage.source for hit in hits} - allowed_sources


def _deduplicate_hits(hits: list[Hit]) -> Iterator[Hit]:
    seen_texts = set()
    for hit in hits:
        if hit.passage.text not in seen_texts:
            seen_texts.add(hit.passage.text)
            yield hit


def _update_collection(collection: Collection, row_keys: dict[str, str], forgotten_ids: set[str]) -> bool:
    """Embed new exchanges, delete forgotten ones, and return whether `collection` holds any."""
    rows = MemoryRows(open_directory().cache)
    with _indexing.acquire(collection.id):
        versions = collection.get_source_versions()
        if not (collection.is_embedded or can_write_store()):
            return bool(versions)
        changes = {}
        for exchange_id, row_key in row_keys.items():
            if not versions.get(exchange_id) and (exchange := rows.load_exchange(row_key)):
                changes[exchange_id] = ("filed", _split_exchange(exchange_id, exchange))
        label = f"Embedding {collection.name}" if len(changes) > 20 else ""
        if deleted_ids := forgotten_ids.intersection(versions):
            collection.delete_sources(deleted_ids)
        if changes:
            collection.update_sources(changes, label)
    return bool(changes) or len(versions) > len(deleted_ids)


def _split_exchange(exchange_id: str, exchange: Exchange) -> list[Passage]:
    """Return the passages of `exchange`. A long one is split, so that its relevant part fits a budget."""
    messages = [("user", exchange.question), ("assistant", exchange.reply)]
    texts = ["\n".join(f"{role}: {content}" for role, content in messages if content)]
    if len(texts[0]) > _MAX_PASSAGE_CHARS:
        texts = [
            f"{role}: {part}"
            for role, content in messages
            for part in wrap(content, _MAX_PASSAGE_CHARS, expand_tabs=False, replace_whitespace=False)
        ]
    meta = {"conversation": exchange.conversation, "digest": exchange.digest}
    return [Passage(text, exchange_id, meta, exchange.time) for text in texts]
