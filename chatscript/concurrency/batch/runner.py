"""One round: submit the pending requests in batches, and wait until those batches have ended."""

import time
from contextlib import suppress

from chatscript.concurrency.batch.adoption import adopt_batches
from chatscript.concurrency.batch.handler import PendingRequest
from chatscript.concurrency.batch.submit import admit_requests, split_into_files, submit_batch
from chatscript.concurrency.batch.tracker import BatchTracker
from chatscript.core import events
from chatscript.core.cancellation import sleep
from chatscript.core.run import emit
from chatscript.errors import ModelError
from chatscript.providers.failures import Failure
from chatscript.providers.openai.batch_client import BatchClient
from chatscript.replay.deferred import SubmissionRegistry

MAX_POLL_FAILURES = 10  # consecutive; a 24-hour wait must survive a short outage
RESUME_MESSAGE = "What was submitted goes on at the server. Run the same command again to pick it up."


def run_batch(round_requests: list[PendingRequest]) -> dict[str, Failure]:
    """Store the responses in the cache, and return the failures by cache key. The rest are resubmitted."""
    trackers: list[BatchTracker] = []
    for requests in _group_by_account(round_requests):
        adopt_batches(requests)
    admitted_keys = {pending.operation.key for pending in admit_requests(round_requests)}
    try:
        for requests in _group_by_account(round_requests):
            client = BatchClient(requests[0].request.settings)
            registry = SubmissionRegistry(requests[0].deferred.cache)
            for file_requests in split_into_files(
                [pending for pending in requests if pending.operation.key in admitted_keys]
            ):
                submit_batch(client, registry, file_requests)
            trackers += _create_trackers(client, registry, requests)
        for tracker in trackers:
            if not tracker.keys:  # an earlier script submitted it, and may run again
                with suppress(ModelError):
                    tracker.poll_batch()
        trackers = [tracker for tracker in trackers if tracker.keys]
        _wait_for_batches(trackers)
    except KeyboardInterrupt as interrupt:
        emit(events.Notice(RESUME_MESSAGE))
        interrupt.add_note(RESUME_MESSAGE)
        raise
    return {key: failure for tracker in trackers for key, failure in tracker.failures.items()}


def _group_by_account(round_requests: list[PendingRequest]) -> list[list[PendingRequest]]:
    accounts = {
        settings: (settings.server.public_url, *map(settings.get_credential, ("api_key", "organization_id")))
        for settings in {pending.request.settings for pending in round_requests}
    }
    groups: dict[object, list[PendingRequest]] = {}
    for pending in round_requests:
        groups.setdefault((pending.deferred.cache, accounts[pending.request.settings]), []).append(pending)
    return list(groups.values())


def _create_trackers(
    client: BatchClient, registry: SubmissionRegistry, requests: list[PendingRequest]
) -> list[BatchTracker]:
    """Return a tracker for each batch that holds some of `requests`, or is open at their server."""
    keys_by_token: dict[str, list[str]] = {
        token: [] for token, submission in registry.list_open().items() if submission.server == client.server
    }
    for pending in requests:
        if token := pending.deferred.get_token():
            keys_by_token.setdefault(token, []).append(pending.operation.key)
    return [BatchTracker(client, registry, token, keys) for token, keys in keys_by_token.items()]


def _wait_for_batches(trackers: list[BatchTracker]) -> None:
    if not (total := sum(len(tracker.keys) for tracker in trackers)):
        return
    description = f"{total:,} batched request{'s' * (total != 1)}"
    emit(events.Notice(f"Waiting for {description}, for up to 24 hours. Ctrl-C is safe."))
    start, failure_count = time.monotonic(), 0
    while True:
        try:
            for tracker in trackers:
                if not tracker.is_finished:
                    tracker.poll_batch()
            failure_count = 0
        except ModelError as error:
            failure_count += 1
            if 400 <= (error.status or 0) < 429:
                raise
            if failure_count == MAX_POLL_FAILURES:
                raise ModelError(f"{error}\n{RESUME_MESSAGE}", status=error.status, fatal=True) from None
        if all(tracker.is_finished for tracker in trackers):
            emit(events.Progress("Batch", total, total))
            return
        emit(events.Progress("Batch", min(sum(tracker.done_count for tracker in trackers), total - 1), total))
        sleep(min(0.1 + (time.monotonic() - start) / 5, 60))
