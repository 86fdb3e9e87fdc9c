"""Submitting the requests of a round that no batch holds yet, within the budget."""

import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from chatscript.concurrency.batch.handler import PendingRequest
from chatscript.core import tokens
from chatscript.core.messages import Usage
from chatscript.core.run import get_run
from chatscript.errors import BudgetExceeded, ModelError
from chatscript.providers import prices
from chatscript.providers.openai import batch
from chatscript.providers.openai.batch_client import BatchClient, UnknownOutcomeError
from chatscript.providers.openai.http_requests import UNSUPPORTED_STATUSES
from chatscript.replay.deferred import SubmissionRegistry
from chatscript.replay.lookup import is_recorded

DEFAULT_REPLY_TOKENS = 1000  # the estimate until this run has received a reply


def is_unclaimed(pending: PendingRequest) -> bool:
    """Return whether no process has submitted `pending` or recorded its reply since its item paused."""
    return not pending.deferred.exists() and not is_recorded(pending.operation)


def admit_requests(round_requests: list[PendingRequest]) -> list[PendingRequest]:
    """Return the unclaimed requests that the budget admits. Raise only if there is no batch to wait for."""
    unclaimed = [pending for pending in round_requests if is_unclaimed(pending)]
    budget = get_run().budget
    has_max_cost = budget.get_max_cost() is not None
    admitted: list[PendingRequest] = []
    with budget.wait_for_balance(is_required=False) as balance:
        free_dollars, spent = balance.dollars, budget.spent
    reply_tokens = (
        spent.known_usage.output_tokens // spent.take_count if spent.take_count else DEFAULT_REPLY_TOKENS
    )
    if has_max_cost:
        submitted = (pending for pending in round_requests if pending.deferred.exists())
        free_dollars -= sum(_estimate_cost(pending, reply_tokens) for pending in submitted)
    for pending in unclaimed:
        settings, has_batch = pending.request.settings, bool(admitted) or len(unclaimed) < len(round_requests)
        # A batch cannot stop at a cost limit, so requests beyond the estimate wait for the next round.
        if has_max_cost:
            free_dollars -= _estimate_cost(pending, reply_tokens)
            if free_dollars < 0 and has_batch:
                break
        try:
            budget.admit_request(settings.model, partial(prices.has_known_price, settings))
        except BudgetExceeded:
            if has_batch:
                break
            raise
        admitted.append(pending)
    return admitted


def _estimate_cost(pending: PendingRequest, reply_tokens: int) -> float:
    settings = pending.request.settings
    prompt_tokens = sum(map(tokens.estimate_message_tokens, pending.request.messages))
    usage = Usage(prompt_tokens, min(reply_tokens, settings.max_output_tokens or reply_tokens))
    return (prices.compute_cost(settings, usage) or 0) * batch.PRICE_FACTOR


def split_into_files(requests: list[PendingRequest]) -> Iterator[list[PendingRequest]]:
    """Yield `requests` in groups with one model and endpoint, within a file's request and byte limits."""
    groups: dict[tuple[str, str], list[PendingRequest]] = {}
    for pending in requests:
        groups.setdefault((pending.request.settings.model, pending.encoded.endpoint), []).append(pending)
    for group in groups.values():
        start = size = 0
        for index, pending in enumerate(group):
            size += len(pending.encoded.data)
            if size > batch.MAX_BYTES or index - start == batch.MAX_REQUESTS:
                yield group[start:index]
                start, size = index, len(pending.encoded.data)
        yield group[start:]


def submit_batch(client: BatchClient, registry: SubmissionRegistry, requests: list[PendingRequest]) -> None:
    """Create one batch. If another process claims any of `requests` first, leave them to the next round."""
    try:
        file_id = client.upload_file(b"".join(pending.encoded.data for pending in requests))
    except ModelError as error:
        raise _create_unsupported_error(client) if error.status in UNSUPPORTED_STATUSES else error from None
    token = uuid.uuid4().hex
    with registry.cache.transaction():
        is_claimed = all(map(is_unclaimed, requests))
        if is_claimed:
            registry.register_submission(
                token, client.server, file_id, (pending.deferred for pending in requests)
            )
    if not is_claimed:
        client.delete_file(file_id)
        return

    def renew_claim() -> None:
        if not registry.update_submission(token, tried=time.time()):
            raise ModelError("Another run took over these requests. Run again to join it.", fatal=True)

    try:
        created = client.create_batch(file_id, requests[0].encoded.endpoint, token, renew_claim)
    except UnknownOutcomeError:
        if not (existing := client.find_batch(token, time.time())):
            raise
        created = existing
    except ModelError as error:
        registry.store_responses(token, {}, [file_id])
        with suppress(ModelError):  # a later run tries again
            client.delete_file(file_id)
            registry.close_submission(token)
        raise _create_unsupported_error(client) if error.status in UNSUPPORTED_STATUSES else error from None
    registry.update_submission(token, id=created.id)


def _create_unsupported_error(client: BatchClient) -> ModelError:
    return ModelError(f"{client.server} has no Batch API. Leave out batch=True.", fatal=True)
