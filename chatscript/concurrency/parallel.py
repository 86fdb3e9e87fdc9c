"""`parallel`: a function over many items, safe to interrupt."""

from __future__ import annotations  # `inspect.signature` must not evaluate the type-only imports

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, overload

from chatscript.concurrency.batch.rounds import run_in_batches
from chatscript.concurrency.outcomes import Outcomes
from chatscript.concurrency.thread_runner import run_on_threads
from chatscript.errors import ConfigError, check_whole_number
from chatscript.replay.lookup import resume_overwrite_after_ctrl_c

if TYPE_CHECKING:
    from concurrent.futures import Executor


@overload
def parallel[Item, Result](
    fn: Callable[[Item], Awaitable[Result]] | Callable[[Item], Result],
    items: Iterable[Item],
    workers: int = 16,
    *,
    errors: Literal["raise"] = "raise",
    batch: bool = False,
    executor: Executor | None = None,
) -> list[Result]: ...
@overload
def parallel[Item, Result](
    fn: Callable[[Item], Awaitable[Result]] | Callable[[Item], Result],
    items: Iterable[Item],
    workers: int = 16,
    *,
    errors: Literal["return"],
    batch: bool = False,
    executor: Executor | None = None,
) -> list[Result | Exception]: ...
def parallel(
    fn: Callable[[Any], Any],
    items: Iterable[Any],
    workers: int = 16,
    *,
    errors: str = "raise",
    batch: bool = False,
    executor: Executor | None = None,
) -> list[Any]:
    """Return `[fn(item) for item in items]`, running `workers` items at a time. `fn` may be async.

    An item that fails does not stop the others. At the end `ItemsFailed` is raised, or with
    `errors="return"`, each exception replaces its item's result. An error that would fail every item, such as
    a bad API key, stops them all at once.

    With `batch`, cache misses go through the Batch API at half price, in one round for each turn.
    `fn` runs again from its start in each round.

    With a `concurrent.futures` `executor`, an item runs in this process until its first cache miss, and then
    again from its start on a worker.
    """
    if not callable(fn) or not isinstance(items, Iterable):
        raise ConfigError("parallel() takes a function and then the items: parallel(label, rows).")
    check_whole_number("workers", workers)
    if errors not in ("raise", "return"):
        raise ConfigError(f"errors is 'raise' or 'return', not {errors!r}.")
    run_items = run_in_batches if batch else run_on_threads
    if executor is not None:
        from chatscript.concurrency.executor.driver import run_on_executor

        if batch:
            raise ConfigError("batch=True has the server do the waiting, so it takes no executor. Drop one.")
        run_items = partial(run_on_executor, executor)
    with resume_overwrite_after_ctrl_c(), Outcomes(list(items)) as outcomes:
        run_items(fn, outcomes, range(len(outcomes.items)), workers)
    return outcomes.results if errors == "return" else outcomes.get_results()
