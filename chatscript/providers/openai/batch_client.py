"""Requests that manage batches and their files. They are free, so the budget does not count them."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import httpx2
import openai

from chatscript.core.messages import Json
from chatscript.core.settings import Settings
from chatscript.core.text import compute_digest
from chatscript.errors import ModelError
from chatscript.providers.failures import Failure
from chatscript.providers.openai.client import OpenAIClient
from chatscript.providers.openai.errors import classify_error
from chatscript.providers.openai.files import list_files
from chatscript.providers.openai.wire_format import ServerError

_UNPROCESSED_CODES = ("batch_expired", "batch_cancelled")
CREATE_TIMEOUT = 60  # seconds


class UnknownOutcomeError(ModelError):
    """A request to create a batch failed, but the server may have created it."""


class MissingFileError(ModelError):
    """The server answered HTTP 404 for a file of results, which may be temporary."""


class Batch(NamedTuple):
    """A batch as the server describes it."""

    id: str
    status: str
    done_count: int
    input_file_id: str
    file_ids: list[str]  # of its output and error files
    errors: object

    @property
    def has_ended(self) -> bool:
        return self.status in ("completed", "failed", "expired", "cancelled")


class BatchClient:
    """Creates, polls and reads the batches of one server."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.server = settings.server.public_url

    def upload_file(self, content: bytes) -> str:
        """Upload `content` as an input file, and return its id."""
        file = (_compute_file_name(content), content, "application/jsonl")
        return self._send_request(lambda sdk: sdk.files.create(file=file, purpose="batch").id)

    def create_batch(
        self, file_id: str, path: str, token: str, before_attempt: Callable[[], object]
    ) -> Batch:
        """Create a batch from `file_id`. Only a definite rejection is retried, to avoid a duplicate batch."""
        body = {
            "input_file_id": file_id,
            "endpoint": f"/v1{path}",
            "completion_window": "24h",
            "metadata": {"chatscript": token},
        }

        def send_request(sdk: openai.OpenAI) -> Batch:
            before_attempt()
            response = sdk.post(
                "/batches", cast_to=httpx2.Response, body=body, options={"timeout": CREATE_TIMEOUT}
            )
            return _parse_batch(response.json())

        def raise_if_outcome_unknown(failure: Failure) -> bool:
            if not failure.unreachable and (failure.status or 500) >= 500:
                raise UnknownOutcomeError(
                    f"{failure.summary} from {self.server}, so the batch may or may not have been made.\n"
                    "Run again: it is looked for before anything is submitted.",
                    fatal=True,
                )
            return False

        return self._send_request(send_request, raise_if_outcome_unknown)

    def find_batch(self, token: str, since: float) -> Batch | None:
        """Return the batch that was created with `token` after the Unix time `since`, if any."""
        return self._search_batches(lambda batch: (batch.metadata or {}).get("chatscript") == token, since)

    def find_batch_by_input(self, content: bytes) -> Batch | None:
        """Return a batch whose input file has the rows of `content` and has not been deleted, if any."""
        file_name = _compute_file_name(content)
        if not (files := [file for file in list_files(self.settings, "batch") if file.name == file_name]):
            return None
        file_ids, since = {file.id for file in files}, min(file.created_at for file in files)
        return self._search_batches(lambda batch: batch.input_file_id in file_ids, since)

    def _search_batches(self, is_match: Callable[[openai.types.Batch], bool], since: float) -> Batch | None:
        def send_request(sdk: openai.OpenAI) -> Batch | None:
            for batch in sdk.batches.list(limit=100):  # newest first
                if is_match(batch):
                    return _parse_batch(batch.to_dict(warnings=False))
                if batch.created_at < since - 86_400:  # a margin of one day allows for clock skew
                    break
            return None

        return self._send_request(send_request)

    def retrieve_batch(self, batch_id: str) -> Batch:
        return self._send_request(
            lambda sdk: _parse_batch(sdk.batches.with_raw_response.retrieve(batch_id).http_response.json())
        )

    def read_results(self, batch: Batch) -> dict[str, Json | Failure | None]:
        """Return each request's response or failure, by cache key. None means that it was not processed.

        Raise `MissingFileError` if the server does not find one of the batch's files.
        """
        results: dict[str, Json | Failure | None] = {}
        for row in (row for file_id in batch.file_ids for row in self._read_file(file_id)):
            cache_key, response = row.get("custom_id", ""), row.get("response") or {}
            if response.get("status_code") == 200 and response.get("body"):
                results[cache_key] = response["body"]
            elif (row.get("error") or {}).get("code") in _UNPROCESSED_CODES:
                results[cache_key] = None
            else:
                failure = self.describe_error(row.get("error") or response.get("body"))
                results[cache_key] = failure._replace(
                    summary="An error in the batch", status=response.get("status_code")
                )
        return results

    def describe_error(self, error: object) -> Failure:
        """Return the server's `error` as a `Failure`, with the API key masked."""
        return classify_error(ServerError(error), [self.settings.get_credential("api_key") or ""])

    def _read_file(self, file_id: str) -> list[Json]:
        """Return the rows of an output or error file."""

        def send_request(sdk: openai.OpenAI) -> list[Json]:
            with suppress(openai.NotFoundError):
                return [
                    json.loads(row) for row in sdk.files.content(file_id).content.splitlines() if row.strip()
                ]
            raise MissingFileError(f"{self.server} does not find the file {file_id}", status=404)

        return self._send_request(send_request)

    def delete_file(self, file_id: str) -> None:
        def send_request(sdk: openai.OpenAI) -> None:
            with suppress(openai.NotFoundError):
                sdk.files.delete(file_id)

        self._send_request(send_request)

    def _send_request[T](
        self, send_request: Callable[[openai.OpenAI], T], adapt: Callable[[Failure], bool] | None = None
    ) -> T:
        return OpenAIClient(self.settings).send_request(send_request, adapt, is_free=True)


def _compute_file_name(content: bytes) -> str:
    """Return a name that identifies the rows of the input file `content`, in any order."""
    return f"chatscript-batch-{compute_digest(b''.join(sorted(content.splitlines())))}.jsonl"


def _parse_batch(data: Json) -> Batch:
    counts = data.get("request_counts") or {}
    file_ids = [*filter(None, (data.get("output_file_id"), data.get("error_file_id")))]
    done_count = counts.get("completed", 0) + counts.get("failed", 0)
    errors = (data.get("errors") or {}).get("data")
    return Batch(data["id"], data["status"], done_count, data.get("input_file_id", ""), file_ids, errors)
