"""Running the items of a `parallel` call on a `concurrent.futures` executor.

Each item first runs on the driver, until its first cache miss. Only then is it submitted, with the recordings
that it opened. The worker stores nothing: its takes, lines and spending come back in a report.
"""

import builtins
import os
import pickle
from collections.abc import Callable, Iterable
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextvars import copy_context
from copy import deepcopy
from functools import partial
from typing import Any

from chatscript.concurrency.executor.budget_split import BudgetGrant, BudgetSplitter
from chatscript.concurrency.executor.dask_checkpoint import clear_checkpoints
from chatscript.concurrency.executor.driver_store import DriverStore
from chatscript.concurrency.executor.item_run import DriverRun
from chatscript.concurrency.executor.report import Report
from chatscript.concurrency.executor.worker import Task, get_process_identity, unpickle_result
from chatscript.concurrency.outcomes import Outcomes
from chatscript.concurrency.restart import EarlierResults, RestartHandler
from chatscript.concurrency.thread_runner import run_item, run_on_threads
from chatscript.core import events
from chatscript.core.budget_account import CostEstimate
from chatscript.core.cancellation import Cancelled, raise_if_cancelled
from chatscript.core.run import emit, get_run
from chatscript.core.single_flight import SingleFlight
from chatscript.core.threadpool import map_in_threads
from chatscript.errors import ChatscriptError, ConfigError
from chatscript.replay.miss_handlers import MissHandler

Function = Callable[[Any], Any]
_UNPICKLABLE = (pickle.PicklingError, TypeError, AttributeError)


def run_on_executor(
    executor: Executor, fn: Function, outcomes: Outcomes, indexes: Iterable[int], workers: int
) -> None:
    """Run `fn` on the items at `indexes`, `workers` at a time, and record each in `outcomes`."""
    if not callable(getattr(executor, "submit", None)) or hasattr(executor, "get_executor"):
        raise ConfigError(
            f"executor must be a concurrent.futures executor, not {type(executor).__name__}. "
            "For Dask, pass client.get_executor()."
        )
    run = get_run()
    if isinstance(executor, ThreadPoolExecutor):
        run_on_threads(partial(_run_on_pool_thread, executor, fn), outcomes, indexes, workers)
    elif not run.mode.may_request or isinstance(run.get_component(MissHandler), RestartHandler):
        # Nothing can miss, or this is already an item of a batch or an executor.
        run_on_threads(fn, outcomes, indexes, workers)
    elif indexes := list(indexes):
        _Driver(executor, fn, outcomes, min(workers, len(indexes))).run_items(indexes)


def _run_on_pool_thread(pool: Executor, fn: Function, item: Any) -> Any:
    def call_function() -> Any:
        raise_if_cancelled()
        return fn(item)

    return pool.submit(copy_context().run, call_function).result()


class _ItemState:
    """The state that an item accumulates over its attempts."""

    def __init__(self, index: int, outcomes: Outcomes) -> None:
        self.index, self.value, self.scope = index, outcomes.items[index], outcomes.create_scope(index)
        self.order = self.scope.order[:-1]
        self.names: dict[str, str] = {}
        self.media: set[str] = set()
        self.earlier_results: EarlierResults = {}
        self.blocked_request: CostEstimate | None = None  # the request that its last grant refused
        self.report = Report()  # the latest

    def update_from_report(self, report: Report) -> None:
        self.names |= report.names
        self.media |= report.media
        self.report = report


class _Driver:
    """The driver's side of one `parallel` call on an executor."""

    def __init__(self, executor: Executor, fn: Function, outcomes: Outcomes, slot_count: int) -> None:
        self._executor, self._fn, self._outcomes, self._slot_count = executor, fn, outcomes, slot_count
        self._run, self._store, self._splitter = get_run(), DriverStore(), BudgetSplitter(slot_count)
        self._call_id = os.urandom(16)
        self._settings = self._run.config.create_snapshot() | {
            name: self._splitter.get_rate_share(name) for name in ("rpm", "tpm")
        }
        self._settings["max_cost"] = self._run.budget.get_max_cost()
        self._pending_futures: set[Future[tuple[bytes, bytes]]] = set()
        self._in_flight = SingleFlight()

    def run_items(self, indexes: list[int]) -> None:
        if isinstance(self._executor, ProcessPoolExecutor):
            # An empty task makes the pool fork now, before our threads hold locks that a child would inherit.
            self._submit_task(int)
        try:
            map_in_threads(self._process_item, indexes, self._slot_count)
        except KeyboardInterrupt:
            for future in self._pending_futures.copy():
                future.cancel()
            raise
        finally:
            if self._splitter.has_limited_grants:
                clear_checkpoints(self._executor, self._call_id)

    def _process_item(self, index: int) -> None:
        item = _ItemState(index, self._outcomes)
        try:
            while not (report := self._attempt_item(item)):
                raise_if_cancelled()
        except (ChatscriptError, Cancelled) as error:
            self._store.merge_report(item.report, item.scope)
            item.scope.record_miss(error if isinstance(error, ChatscriptError) else None)
            raise
        if report.suspension == "driver":
            report = self._run_on_driver(item)
        self._store.merge_report(report, item.scope)
        if report.has_missed or report.fatal_error:
            item.scope.record_miss(report.fatal_error)
        if report.fatal_error:
            raise report.fatal_error
        self._outcomes.record_outcome(index, report.result, report.failed, item.scope.has_missed)

    def _attempt_item(self, item: _ItemState) -> Report | None:
        """Try `item` on the driver, then on a worker. Return its final report, or None to restart it."""
        missed_key = ""
        if directory := self._store.directory:
            driver_run = DriverRun(self._run, directory, item.earlier_results)
            # The function gets a copy, so that its changes to the item do not reach the worker.
            report = copy_context().run(
                driver_run.execute, lambda value: self._fn(deepcopy(value)), item.value, item.order
            )
            item.update_from_report(report)
            # The worker must confirm an error, since only it may have what the function needs.
            if report.suspension == "driver" or not (report.suspension or report.failed):
                return report
            missed_key = report.detail
        with self._in_flight.acquire(missed_key or object()) as has_waited:
            if has_waited:  # a worker has just run another item for the same cache key
                return None
            with self._splitter.acquire_grant(item.blocked_request) as grant:
                return self._run_on_worker(item, grant)

    def _run_on_worker(self, item: _ItemState, grant: BudgetGrant) -> Report | None:
        task = Task(
            fn=self._fn,
            item=item.value,
            order=item.order,
            call_id=self._call_id,
            driver_identity=get_process_identity(),
            settings=self._settings,
            has_builtin_conversation=hasattr(builtins, "Conversation"),
            bundle=self._store.create_bundle(item.names, item.media),
            earlier_results=item.earlier_results,
            grant=grant,
        )
        outcome: Future[Report | None] = Future()

        def handle_completion(future: Future[tuple[bytes, bytes]]) -> None:
            """Store the report in a callback, so that a pool's shutdown after Ctrl-C waits for the takes."""
            self._pending_futures.discard(future)
            try:
                outcome.set_result(self._receive_report(future, item, grant))
            except BaseException as error:
                outcome.set_exception(error)

        future = self._submit_task(task)
        self._pending_futures.add(future)
        future.add_done_callback(handle_completion)
        return outcome.result()

    def _submit_task(self, task: Callable[[], Any]) -> Future[Any]:
        try:
            return self._executor.submit(task)
        except RuntimeError as error:
            raise _create_broken_error(error) from None
        except _UNPICKLABLE as error:
            failed_future: Future[Any] = Future()
            failed_future.set_exception(error)
            return failed_future

    def _receive_report(
        self, future: Future[tuple[bytes, bytes]], item: _ItemState, grant: BudgetGrant
    ) -> Report | None:
        """Store the report of `future` and charge it to `grant`. Return it, or None to restart `item`."""
        try:
            packed_report, packed_result = future.result()
        except Exception as error:  # the task could not be sent, or the executor abandoned it
            if not future.cancelled() and not isinstance(error, _UNPICKLABLE):
                self._splitter.charge_lost_task(grant)
            if isinstance(error, BrokenExecutor):
                raise _create_broken_error(error) from None
            return Report(result=error, failed=True, has_missed=True)
        report: Report = pickle.loads(packed_report)
        item.update_from_report(report)
        self._splitter.charge_report(grant, report)
        is_consistent = self._store.store_report(report, item.index, item.earlier_results)
        item.blocked_request = report.blocked_request
        if report.suspension == "interrupt":
            raise KeyboardInterrupt
        is_final = report.suspension == "driver" or report.fatal_error
        if not is_final and (report.suspension or not is_consistent):
            return None
        try:
            report.result = unpickle_result(packed_result, self._store.root)
        except Exception as error:
            report.result, report.failed = error, True
        return report

    def _run_on_driver(self, item: _ItemState) -> Report:
        reason = "Items that use Recall, Knowledge, resume or a tool to confirm run here, not on the workers."
        emit(events.Notice(reason, once=True))
        with self._run.derive({MissHandler: RestartHandler(item.earlier_results)}).activate():
            result, failed = run_item(self._fn, item.value, item.scope)
        return Report(result=result, failed=failed)


def _create_broken_error(error: Exception) -> ConfigError:
    return ConfigError(
        f"The executor takes no more work: {str(error).rstrip('.')}. "
        "Every finished item is kept; run again to go on."
    )
