"""Polling one batch, whichever run submitted it, until its responses are in the cache."""

import time

from chatscript.concurrency.batch.adoption import ADOPTED_TOKEN_PREFIX
from chatscript.core import events
from chatscript.core.run import emit
from chatscript.errors import ModelError
from chatscript.providers.failures import Failure
from chatscript.providers.openai.batch_client import CREATE_TIMEOUT, Batch, BatchClient, MissingFileError
from chatscript.replay.deferred import Submission, SubmissionRegistry

UNLISTED_TIMEOUT = 2 * CREATE_TIMEOUT  # seconds after which an unlisted batch counts as never created
MISSING_FILE_TIMEOUT = 60  # seconds for which a file of results that answers HTTP 404 is requested again
RETENTION_SECONDS = 31 * 86_400  # how long a server keeps results


class BatchTracker:
    """Tracks the batch of the submission `token`."""

    def __init__(
        self, client: BatchClient, registry: SubmissionRegistry, token: str, keys: list[str]
    ) -> None:
        self.client, self.registry, self.token = client, registry, token
        self.keys = keys  # of the requests that this run waits for
        self.failures: dict[str, Failure] = {}
        self.done_count = 0
        self.is_finished = False
        self._last_notice = ""
        self._is_adopted = token.startswith(ADOPTED_TOKEN_PREFIX)
        self._missing_file_deadline: float | None = None

    def poll_batch(self) -> None:
        """Check the batch once. If it has ended, store its responses and delete its files."""
        submission = self.registry.list_open().get(self.token)
        if submission and not submission.settled:
            age = time.time() - submission.tried
            batch = self._fetch_batch(submission, age)
            if batch and batch.has_ended:
                try:
                    self._store_results(batch, submission.files)
                except MissingFileError as error:
                    self._handle_missing_file(error, batch, submission)
                    return
            elif batch or age < UNLISTED_TIMEOUT:
                self._report_status(batch)
                return
            else:
                self.registry.store_responses(self.token, {}, submission.files)
        self._close_submission()

    def _fetch_batch(self, submission: Submission, age: float) -> Batch | None:
        if not submission.id:
            if batch := self.client.find_batch(self.token, submission.tried):
                self.registry.update_submission(self.token, id=batch.id)
            return batch
        try:
            return self.client.retrieve_batch(submission.id)
        except ModelError as error:
            if error.status != 404:
                raise
            if age > RETENTION_SECONDS:
                return None
            raise ModelError(
                f"{self.client.server} does not know the batch {submission.id}, which holds these requests.\n"
                "Use a key of the project that submitted it, or leave out batch=True to ask for them anew.",
                status=404,
                fatal=True,
            ) from None

    def _handle_missing_file(self, error: MissingFileError, batch: Batch, submission: Submission) -> None:
        """Leave `batch` open for the next poll. Release its requests only if its results must be gone."""
        self._missing_file_deadline = self._missing_file_deadline or time.monotonic() + MISSING_FILE_TIMEOUT
        is_overdue = time.monotonic() >= self._missing_file_deadline
        # The machine that submitted an adopted batch deletes the results once it has read them.
        if time.time() - submission.tried > RETENTION_SECONDS or (is_overdue and self._is_adopted):
            self.registry.store_responses(self.token, {}, submission.files)
        elif is_overdue:
            raise ModelError(
                f"{error}, which has the results of the batch {batch.id}.\n"
                "Run again later to read it, or leave out batch=True to pay for these requests again.",
                status=404,
                fatal=True,
            ) from None

    def _report_status(self, batch: Batch | None) -> None:
        text = (
            f"A batch was being submitted. If it does not appear in {UNLISTED_TIMEOUT} s, "
            "it is submitted again."
        )
        if batch:
            self.done_count = min(batch.done_count, len(self.keys))
            text = f"Batch {batch.id}: {batch.status.replace('_', ' ')}"
        if self.keys and text != self._last_notice:
            self._last_notice = text
            emit(events.Notice(text))

    def _store_results(self, batch: Batch, uploaded_ids: list[str]) -> None:
        results = self.client.read_results(batch)
        if batch.status == "completed":  # in any other status, requests with no result are resubmitted
            self.failures = {
                key: Failure("No result in the batch") for key in self.keys if key not in results
            }
        self.failures |= {key: result for key, result in results.items() if isinstance(result, Failure)}
        responses = {key: result for key, result in results.items() if isinstance(result, dict)}
        result_ids = [] if self._is_adopted else batch.file_ids  # its submitter may still need them
        self.registry.store_responses(self.token, responses, [*uploaded_ids, *result_ids])
        self._report_status(batch)
        if batch.status == "failed" and self.keys:
            self._close_submission()
            reason = self.client.describe_error(batch.errors).message or "no reason was given"
            raise ModelError(
                f"{self.client.server} refused the batch {batch.id}: {reason.rstrip('.')}.\n"
                "Change what it names and run again. --max-requests makes a batch smaller.",
                status=400,
                fatal=True,
            )

    def _close_submission(self) -> None:
        self.done_count, self.is_finished = len(self.keys), True
        try:
            submission = self.registry.list_open().get(self.token)
            for file_id in submission.files if submission else ():
                self.client.delete_file(file_id)
            self.registry.close_submission(self.token)
        except ModelError as error:  # the replies are stored, so the run continues
            emit(events.Notice(f"A batch's files are left for the next batch to delete. {error}"))
