"""Fill a store with 100,000 synthetic passages, and print the time and recall of its searches."""

import json
import sys
import time
from array import array
from statistics import median

import numpy as np

from chatscript.memory.collection import Collection, Passage, SearchMode
from chatscript.memory.embedding import Embedder

PASSAGES, BATCH, TOPICS, WORDS, QUERIES, TOP = 100_000, 5000, 50, 30_000, 21, 10
dimensions, rng = int(sys.argv[1]), np.random.default_rng(0)
topics = rng.standard_normal((TOPICS, dimensions), np.float32)


def generate_vectors(count: int) -> np.typing.NDArray[np.float32]:
    """Return unit vectors, each a topic plus equal noise, so that each has thousands of near neighbours."""
    rows = topics[rng.integers(TOPICS, size=count)] + rng.standard_normal((count, dimensions), np.float32)
    unit: np.typing.NDArray[np.float32] = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return unit


def generate_texts(count: int, length: int) -> list[str]:
    """Return texts of Zipf-distributed words, without the 50 most common, which a search ignores."""
    ranks = np.geomspace(50, WORDS, 1 << 20).astype(int)
    return [" ".join(f"w{rank}" for rank in row) for row in rng.choice(ranks, (count, length)).tolist()]


collection, queries, cosines = Collection("bench", Embedder()), generate_vectors(QUERIES), []
for start in range(0, PASSAGES, BATCH):
    batch = generate_vectors(BATCH)
    cosines.append(queries @ batch.T)
    passages = [Passage(text, str(n)) for n, text in enumerate(generate_texts(BATCH, 60), start)]
    collection.backend.add_passages(
        [(passage, array("f", row.tobytes())) for passage, row in zip(passages, batch, strict=True)]
    )
exact_neighbours = np.argsort(-np.hstack(cosines))[:, :TOP]

measurements, true_positive_count = {}, 0
search_modes: list[SearchMode] = ["vector", "both"]
for search_mode in search_modes:
    times = []
    for text, query, expected_indexes in zip(
        generate_texts(QUERIES, 6), queries, exact_neighbours, strict=True
    ):
        start_time = time.process_time()
        hits = collection.search_passages(text, TOP, search_mode, vector=array("f", query.tobytes()))
        times.append(time.process_time() - start_time)
        true_positive_count += (
            sum(int(hit.passage.source) in expected_indexes for hit in hits) if search_mode == "vector" else 0
        )
    measurements[str(search_mode)] = median(times)
print(json.dumps(measurements | {"recall": true_positive_count / exact_neighbours.size}))
