"""Requests that a server answers later, so that none is submitted twice and no response is lost.

One row lists the open submissions, each under a token of ours. Each request has a row of its own, under its
transcript: first the token, then the server's response, until a turn makes a take of that. A submission is
registered before it is sent, and the token is sent with it, so that it can be found again after a crash.
"""

import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from chatscript.core.messages import Json
from chatscript.replay.cache import Cache

_OPEN_ROW = "batches"
_REQUEST_PREFIX = "batched\n"


class DeferredRequest:
    """The row of one request, given its transcript's `label` and its cache `key`."""

    def __init__(self, cache: Cache, label: str, key: str) -> None:
        self.cache = cache
        self.row_key = f"{_REQUEST_PREFIX}{label}\n{key}"

    def exists(self) -> bool:
        """Return whether the request has been submitted, and is not yet a take."""
        return self.row_key in self.cache

    def get_token(self) -> str:
        """Return the token of the open submission that holds the request, or ""."""
        return str((self.cache.get(self.row_key) or {}).get("batch", ""))

    def get_response(self) -> Json | None:
        """Return the response that the server has delivered, if any."""
        response: Json | None = (self.cache.get(self.row_key) or {}).get("reply")
        return response

    def discard_response(self) -> None:
        """Delete the row if it holds a response."""
        with self.cache.transaction():
            if self.get_response() is not None:
                self.cache.delete(self.row_key)


class Submission(NamedTuple):
    """Requests that were sent to `server` together. The field names are stored."""

    server: str
    files: list[str]  # the ids of its files at the server
    tried: float  # when it was last sent
    id: str = ""  # the server's, once that is known
    settled: bool = False  # its responses are stored, and only its files remain to be deleted


class SubmissionRegistry:
    """The open submissions of one cache."""

    def __init__(self, cache: Cache) -> None:
        self.cache = cache

    def list_open(self) -> dict[str, Submission]:
        """Return the open submissions by token."""
        return {token: Submission(**fields) for token, fields in self._load_open_row().items()}

    def register_submission(
        self, token: str, server: str, file_id: str, requests: Iterable[DeferredRequest]
    ) -> None:
        """Add a submission. Call it inside the transaction that found `requests` unclaimed."""
        fields = {"server": server, "files": [file_id], "tried": time.time()}
        self.cache.set(_OPEN_ROW, self._load_open_row() | {token: fields})
        for request in requests:
            self.cache.set(request.row_key, {"batch": token})

    def update_submission(self, token: str, **fields: Any) -> bool:
        """Change a submission's `fields`. Return False if another process has closed it."""
        with self.cache.transaction():
            if token not in (submissions := self._load_open_row()):
                return False
            self.cache.set(_OPEN_ROW, submissions | {token: submissions[token] | fields})
        return True

    def store_responses(self, token: str, responses: dict[str, Json], file_ids: list[str]) -> None:
        """Store `responses`, by cache key, and release the submission's other requests."""
        with self.cache.transaction():
            for row_key in self.cache.keys(_REQUEST_PREFIX):
                if self.cache.get(row_key) != {"batch": token}:
                    continue
                if response := responses.get(row_key.rpartition("\n")[2]):
                    self.cache.set(row_key, {"reply": response})
                else:
                    self.cache.delete(row_key)
            self.update_submission(token, settled=True, files=file_ids)

    def close_submission(self, token: str) -> None:
        """Remove a submission."""
        with self.cache.transaction():
            self.cache.set(
                _OPEN_ROW,
                {other: fields for other, fields in self._load_open_row().items() if other != token},
            )

    def _load_open_row(self) -> dict[str, Json]:
        return self.cache.get(_OPEN_ROW) or {}
