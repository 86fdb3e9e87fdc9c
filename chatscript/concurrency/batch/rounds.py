"""Running the items of a `parallel` call in rounds, with a batch for each round's cache misses."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from chatscript.concurrency.batch.handler import BatchHandler, PendingRequest
from chatscript.concurrency.outcomes import Outcomes
from chatscript.concurrency.thread_runner import run_item, run_on_threads
from chatscript.core.cancellation import Suspended
from chatscript.core.run import get_run
from chatscript.core.threadpool import map_in_threads
from chatscript.errors import ConfigError
from chatscript.replay.miss_handlers import MissHandler
from chatscript.replay.store import open_directory

if TYPE_CHECKING:
    from chatscript.providers.failures import Failure

NONDETERMINISTIC_MESSAGE = (
    "With batch=True the function runs again in each round and must ask the same each time, but it did not. "
    "Make its conversations inside it, and wrap what varies, such as the time, in once()."
)


def run_in_batches(
    fn: Callable[[Any], Any], outcomes: Outcomes, indexes: Iterable[int], workers: int
) -> None:
    """Run `fn` on the items at `indexes`, again after each batch, until every item has ended."""
    run = get_run()
    if not run.mode.may_read:
        raise ConfigError("batch=True works by replaying, so it cannot be live. Use --overwrite instead.")
    # A nested call takes part in the rounds of the outer one.
    if not run.mode.may_request or isinstance(run.get_component(MissHandler), BatchHandler):
        run_on_threads(fn, outcomes, indexes, workers)
        return
    open_directory()  # an executor's item has none, and moves to the driver here
    handlers = {index: BatchHandler(run, None, {}) for index in indexes}
    adapted_keys: set[str] = set()
    while suspended := _run_round(fn, outcomes, handlers, workers):
        pending = {key: request for handler in suspended.values() for key, request in handler.pending.items()}
        failures = _run_batches(pending, adapted_keys)
        handlers = {index: BatchHandler(run, previous, failures) for index, previous in suspended.items()}


def _run_round(
    fn: Callable[[Any], Any], outcomes: Outcomes, handlers: dict[int, BatchHandler], workers: int
) -> dict[int, BatchHandler]:
    """Record the outcomes of the items that end, and return the handlers of the others."""
    ended: set[int] = set()

    def run_until_suspended(index: int) -> None:
        handler, scope = handlers[index], outcomes.create_scope(index)
        try:
            with handler.run.activate():
                outcome = run_item(fn, outcomes.items[index], scope)
            if not handler.pending:  # otherwise `fn` caught the suspension, and its result means nothing
                ended.add(index)
                outcomes.record_outcome(index, *outcome, scope.has_missed or bool(handler.awaited_keys))
        except Suspended, BaseExceptionGroup:  # the latter from a task group
            if not handler.pending:
                raise
            handler.wait_for_turns()

    map_in_threads(run_until_suspended, handlers, workers)
    visited_keys = {key for handler in handlers.values() for _, key, _ in handler.occurrences.copy()}
    for index, handler in handlers.items():
        # An item that does not come back for its replies would pay in every round, and never end.
        if index not in ended and handler.awaited_keys and visited_keys.isdisjoint(handler.awaited_keys):
            ended.add(index)
            error = ConfigError(NONDETERMINISTIC_MESSAGE)
            outcomes.record_outcome(index, error, failed=True, has_missed=True)
    return {index: handler for index, handler in handlers.items() if index not in ended}


def _run_batches(pending: dict[str, PendingRequest], adapted_keys: set[str]) -> dict[str, Failure]:
    """Return the final failures by cache key. A request that could be adapted gets a second attempt."""
    from chatscript.concurrency.batch.runner import run_batch

    failures = run_batch(list(pending.values()))
    adaptable_keys = (failures.keys() & pending.keys()) - adapted_keys
    retried_keys = {key for key in adaptable_keys if pending[key].encoded.adapt(failures[key])}
    adapted_keys |= retried_keys
    return {key: failure for key, failure in failures.items() if key not in retried_keys}
