"""The protocol of the stores that can hold a collection, and the values that they share."""

import json
import re
from array import array
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from chatscript.core.messages import Json
from chatscript.core.text import compute_digest
from chatscript.errors import ConfigError

type Vector = "array[float]"

MAX_KEYWORDS = 32
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a an and are as at be but by can did do does for from had has have how i if in is it its me my of "
        "on or s so that the their then there this to was we were what when where which who why will with "
        "you your",
    )
)

Exclusions = Collection[str]  # the sources that a search omits


class Passage(NamedTuple):
    """A searchable text. `source` is its origin, such as a file; `meta` is JSON; `time` is a Unix time."""

    text: str
    source: str
    meta: Json | None = None
    time: float = 0.0

    @property
    def id(self) -> str:
        return compute_text_digest(json.dumps([self.text, self.source, self.meta], sort_keys=True))


class Hit(NamedTuple):
    """A search result. `score` is the cosine, BM25 or fused rank, and higher is better."""

    passage: Passage
    score: float


class Backend(Protocol):
    """One collection under one embedding model."""

    def get_source_versions(self) -> dict[str, str]:
        """Return each source's version, or "" if some of its passages are not committed."""

    def load_vectors(self, texts: Collection[str]) -> dict[str, Vector]:
        """Return the stored vectors of any of `texts`, by text."""

    def add_passages(self, rows: Sequence[tuple[Passage, Vector]]) -> None:
        """Add passages, with no version yet."""

    def commit_sources(self, sources: Mapping[str, tuple[str, Collection[str]]]) -> None:
        """Set each source's version from its (version, ids), and delete its passages not in those ids."""

    def search_vectors(self, vector: Vector, limit: int, excluded: Exclusions) -> list[Hit]: ...

    def search_keywords(self, words: Sequence[str], limit: int, excluded: Exclusions) -> list[Hit]: ...

    def count_passages(self) -> int: ...

    def drop_collection(self) -> None: ...


def compute_text_digest(text: str) -> str:
    return compute_digest(text.encode(errors="replace"))


def extract_keywords(text: str) -> list[str]:
    return [word for word in re.findall(r"\w+", text.lower()) if word not in _STOP_WORDS]


def check_embedding_model(caller: str, model: object) -> None:
    """Raise `ConfigError` unless `model` is None or a non-empty string."""
    if model is not None and (not isinstance(model, str) or not model):
        raise ConfigError(f"{caller}(model=) is the name of an embedding model, not {model!r}.")


def check_store(caller: str, store: object) -> None:
    """Raise `ConfigError` for an invalid `store`, without quoting it: a URL may hold a secret."""
    is_url = isinstance(store, str) and store.startswith(("http://", "https://"))
    if store is not None and not is_url and not hasattr(store, "query_points"):
        raise ConfigError(f"{caller}(store=) is a QdrantClient, or a URL such as http://localhost:6333.")
