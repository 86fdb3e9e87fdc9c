"""Running the items of a `parallel` call on this process's threads."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from chatscript.concurrency.outcomes import Outcomes
from chatscript.concurrency.replay_throttle import ReplayThrottle
from chatscript.core.cancellation import Cancelled, Suspended, cancellation_flags, raise_if_cancelled
from chatscript.core.item_scope import ItemScope, current_item
from chatscript.core.threadpool import map_in_threads


def run_on_threads(
    fn: Callable[[Any], Any], outcomes: Outcomes, indexes: Iterable[int], workers: int
) -> None:
    """Run `fn` on the items at `indexes`, `workers` at a time, and record each in `outcomes`."""
    throttle = ReplayThrottle()

    def process_item(index: int) -> None:
        scope = outcomes.create_scope(index)
        throttle.start_item(index)
        try:
            raise_if_cancelled()
            outcomes.record_outcome(index, *run_item(fn, outcomes.items[index], scope), scope.has_missed)
        finally:
            throttle.finish_item(index, scope.has_missed)

    map_in_threads(process_item, indexes, workers)


def run_item(fn: Callable[[Any], Any], item: Any, scope: ItemScope) -> tuple[Any, bool]:
    """Return (result or exception, failed) for `fn(item)` in `scope`. A fatal error is raised instead."""
    try:
        # The scope's flag cancels the rest of `fn`, which might otherwise catch a fatal error and go on.
        flags = (*cancellation_flags.get(), scope.failed_fatally)
        with current_item.set(scope), cancellation_flags.set(flags):
            result, failed = fn(item), False
            if isinstance(result, Awaitable):
                from chatscript.core.async_bridge import run_awaitable

                result = run_awaitable(result)
    except Exception as error:
        result, failed = error, True
    except Cancelled, Suspended, BaseExceptionGroup:
        if not scope.fatal_error:
            raise
    if scope.fatal_error:  # even if `fn` caught it
        raise scope.fatal_error
    return result, failed
