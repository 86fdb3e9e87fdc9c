"""Requesting embeddings within the API's size limits.

Sizes are in bytes, since there is no tokenizer and a token is at least one byte. A text that is too long for
the model is split into chunks, whose vectors are averaged.
"""

import json
import re
from array import array
from base64 import b64decode
from collections.abc import Iterator, Sequence
from math import hypot, inf, isfinite
from typing import NamedTuple

import httpx2
import openai

from chatscript.core.credentials import is_local_model
from chatscript.core.messages import Json, Usage
from chatscript.core.run import get_run
from chatscript.core.settings import Settings
from chatscript.core.tokens import estimate_tokens
from chatscript.errors import ConfigError
from chatscript.providers import prices
from chatscript.providers.failures import Failure
from chatscript.providers.openai.client import OpenAIClient
from chatscript.providers.openai.wire_format import ServerError
from chatscript.providers.rate_limit import get_rate_limiter

MAX_BYTES = 290_000  # in one request
_TOO_LARGE = re.compile(
    r"too (long|large|many)|context[_ ](length|size|window)|max(imum)?[_ ](input|batch|token)|batch size",
    re.IGNORECASE,
)


class Limits(NamedTuple):
    """The size limits for embedding requests."""

    max_texts: int  # in one request
    chunk_bytes: int  # bytes in one chunk, which normally fit in the model's context


REMOTE_LIMITS, LOCAL_LIMITS = Limits(2000, 24_000), Limits(16, 2000)


class EmbeddedText(NamedTuple):
    """A text's vector, and its share of the request's tokens and price."""

    text: str
    vector: array[float]
    usage: Usage | None
    cost: float | None


class _TooLargeError(Exception):
    """The server refused the size of a request, or of one of its inputs."""


def embed_in_batches(settings: Settings, texts: Sequence[str]) -> Iterator[list[EmbeddedText]]:
    """Yield the embeddings of `texts` in order, one list for each request."""
    limits = LOCAL_LIMITS if is_local_model(settings.model) else REMOTE_LIMITS
    groups: list[list[str]] = []
    remaining_bytes = remaining_tokens = 0.0
    for text in texts:
        if (size := len(_encode_utf8(text))) > MAX_BYTES:
            raise ConfigError(
                f"A text of {size:,} bytes, {text[:40]!r}..., is too long to embed. "
                f"Split it into parts of at most {MAX_BYTES:,} bytes."
            )
        token_estimate = estimate_tokens(text)
        if size > remaining_bytes or token_estimate > remaining_tokens or len(groups[-1]) == limits.max_texts:
            groups.append([])
            remaining_bytes, remaining_tokens = MAX_BYTES, _get_tpm(settings) or inf
        groups[-1].append(text)
        remaining_bytes -= size
        remaining_tokens -= token_estimate
    for group in groups:
        yield from _embed_with_bisection(settings, group, limits.chunk_bytes)


def _get_tpm(settings: Settings) -> float | None:
    """Return the run's `tpm` limit, which does not apply to a local embedding model."""
    return None if is_local_model(settings.model) else get_run().config.get_limit("tpm")


def _embed_with_bisection(
    settings: Settings, texts: list[str], chunk_bytes: int
) -> Iterator[list[EmbeddedText]]:
    """Yield the embeddings of `texts`, halving the list, and then `chunk_bytes`, after a size error.

    The error names no text. Bisection isolates it, so that no vector depends on the other texts.
    """
    try:
        embeddings = _request_embeddings(settings, texts, chunk_bytes)
    except _TooLargeError:
        if half := len(texts) // 2:
            yield from _embed_with_bisection(settings, texts[:half], chunk_bytes)
            yield from _embed_with_bisection(settings, texts[half:], chunk_bytes)
        else:
            yield from _embed_with_bisection(
                settings, texts, min(chunk_bytes, len(_encode_utf8(texts[0]))) // 2
            )
    else:
        yield embeddings


def _request_embeddings(settings: Settings, texts: list[str], chunk_bytes: int) -> list[EmbeddedText]:
    """Embed `texts` in one request, and divide its usage and cost among them by length."""
    chunks_by_text = [_split_text(_encode_utf8(text).decode(), chunk_bytes) for text in texts]
    inputs = [chunk for chunks in chunks_by_text for chunk in chunks]
    content = json.dumps({"model": settings.model, "input": inputs, "encoding_format": "base64"}).encode()

    def call_sdk(sdk: openai.OpenAI) -> tuple[list[array[float]], int | None]:
        body = sdk.post("/embeddings", cast_to=httpx2.Response, content=content).json()
        if body.get("error"):
            raise ServerError(body["error"])
        tokens = (body.get("usage") or {}).get("prompt_tokens")
        return _parse_vectors(body, len(inputs)), None if tokens is None else int(tokens)

    def raise_if_too_large(failure: Failure) -> bool:
        is_size_error = failure.status in (400, 422, 500) and _TOO_LARGE.search(failure.message)
        if (is_size_error or failure.status == 413) and (
            len(texts) > 1 or min(chunk_bytes, len(texts[0])) > 64
        ):
            raise _TooLargeError
        if failure.exceeds_token_limit and len(texts) > 1:  # smaller chunks of one text have as many tokens
            raise _TooLargeError
        return False

    def compute_cost(tokens: int | None) -> float | None:
        return prices.compute_cost(settings, None if tokens is None else Usage(tokens, 0))

    token_estimate = sum(map(estimate_tokens, inputs))
    vectors, tokens = OpenAIClient(settings, for_embeddings=True).send_request(
        call_sdk, raise_if_too_large, token_estimate, get_cost=lambda result: compute_cost(result[1])
    )
    if tokens:
        get_rate_limiter(settings).adjust_tokens(tokens - token_estimate)
    cost = compute_cost(tokens)
    embeddings, vector_iterator, length, end = [], iter(vectors), sum(map(len, texts)), 0
    for text, chunks in zip(texts, chunks_by_text, strict=True):
        start, end = end, end + len(text)
        usage = None if tokens is None else Usage(tokens * end // length - tokens * start // length, 0)
        vector = _average_vectors([(next(vector_iterator), len(chunk)) for chunk in chunks])
        embeddings.append(EmbeddedText(text, vector, usage, cost and cost * len(text) / length))
    return embeddings


def _encode_utf8(text: str) -> bytes:
    return text.encode(errors="replace")


def _split_text(text: str, max_bytes: int) -> list[str]:
    """Split `text` into chunks of at most `max_bytes`, at spaces where possible."""
    if len(_encode_utf8(text)) <= max_bytes:
        return [text]
    middle = len(text) // 2
    index = text.rfind(" ", middle * 4 // 5, middle) + 1 or middle
    halves = text[:index], text[index:]
    return [chunk for half in halves if half.strip() for chunk in _split_text(half, max_bytes)]


def _parse_vectors(body: Json, expected_count: int) -> list[array[float]]:
    """Return the validated vectors in `body`. Some servers send floats although base64 was requested."""
    raw_vectors = [item["embedding"] for item in sorted(body["data"], key=lambda item: item.get("index", 0))]
    vectors = [array("f", b64decode(item) if isinstance(item, str) else item) for item in raw_vectors]
    if len(vectors) != expected_count or len(set(map(len, vectors))) != 1:
        raise ValueError(f"expected {expected_count} vectors of one size, and got {len(vectors)}")
    if not all(isfinite(length := hypot(*vector)) and length for vector in vectors):
        raise ValueError("a vector is empty, zero or not a number")
    return vectors


def _average_vectors(weighted: list[tuple[array[float], int]]) -> array[float]:
    """Return the normalised weighted mean of the (vector, weight) pairs, or a single vector unchanged."""
    if len(weighted) == 1:
        return weighted[0][0]
    total = [sum(vector[i] * weight for vector, weight in weighted) for i in range(len(weighted[0][0]))]
    length = hypot(*total) or 1
    return array("f", [value / length for value in total])
