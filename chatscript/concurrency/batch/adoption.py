"""Adopting a batch that another machine, or a cache that was since deleted, submitted for the same requests.

Its input file is named by a digest of the requests, and exists until some run has stored the results.
"""

from contextlib import suppress

from chatscript.concurrency.batch.handler import PendingRequest
from chatscript.concurrency.batch.submit import is_unclaimed, split_into_files
from chatscript.errors import ModelError
from chatscript.providers.openai.batch_client import Batch, BatchClient
from chatscript.replay.deferred import SubmissionRegistry

ADOPTED_TOKEN_PREFIX = "adopted-"


def adopt_batches(requests: list[PendingRequest]) -> None:
    """Register each batch at the server that holds exactly one input file of `requests`, of one account."""
    client = BatchClient(requests[0].request.settings)
    registry = SubmissionRegistry(requests[0].deferred.cache)
    for file_requests in split_into_files([*filter(is_unclaimed, requests)]):
        with suppress(ModelError):  # the API key may lack the permission to list files
            content = b"".join(pending.encoded.data for pending in file_requests)
            if (batch := client.find_batch_by_input(content)) and batch.status != "failed":
                _register_batch(registry, client.server, batch, file_requests)


def _register_batch(
    registry: SubmissionRegistry, server: str, batch: Batch, requests: list[PendingRequest]
) -> None:
    token = ADOPTED_TOKEN_PREFIX + batch.id
    with registry.cache.transaction():
        is_registered = any(submission.id == batch.id for submission in registry.list_open().values())
        if not is_registered and all(map(is_unclaimed, requests)):
            deferred_requests = (pending.deferred for pending in requests)
            registry.register_submission(token, server, batch.input_file_id, deferred_requests)
            registry.update_submission(token, id=batch.id)
