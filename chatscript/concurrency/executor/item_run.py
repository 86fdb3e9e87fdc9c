"""One run of an item's function, on the driver or on a worker, that leaves no trace but its report.

The function runs under a `Run` with its own store, budget, listener and miss handler. Where it cannot go
on, it is suspended, and the driver starts it again with what it lacked.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NoReturn

from chatscript.concurrency.executor.report import Report, SuspensionReason, TranscriptUsage
from chatscript.concurrency.restart import EarlierResults, RestartHandler
from chatscript.concurrency.thread_runner import run_item
from chatscript.core import events
from chatscript.core.budget import Budget
from chatscript.core.budget_account import CostEstimate, Reservation
from chatscript.core.cancellation import Suspended
from chatscript.core.item_scope import ItemScope, Order
from chatscript.core.messages import Take
from chatscript.core.run import Run
from chatscript.errors import ChatscriptError
from chatscript.replay.miss_handlers import MissHandler
from chatscript.replay.operation import Operation, Policy, Result
from chatscript.replay.paths import compute_stem
from chatscript.replay.store import DetachedStore, Directory, Store
from chatscript.replay.transcript.transcript import Transcript


class ItemRun(RestartHandler, ABC):
    """The item's miss handler, which also owns its report. Subclasses say where the takes come from."""

    def __init__(self, base_run: Run, earlier_results: EarlierResults) -> None:
        super().__init__(earlier_results)
        self.report = Report()
        self.store = _ItemStore(self)
        self.run = base_run.derive({Store: self.store, MissHandler: self})
        self.run.budget = _ItemBudget(self)
        self.run.listeners, self.run.before_prompt = [self._collect_event], self.suspend_for_driver
        self.condition = threading.Condition()
        self._active_operation_count = 0

    @abstractmethod
    def load_transcript(self, name: str, stem: str) -> Transcript:
        """Return a detached transcript with the takes that are recorded for `stem`."""

    @abstractmethod
    def resolve_operation(self, operation: Operation) -> Result:
        """Resolve an operation that is new to the item."""

    @abstractmethod
    def reserve_request(self, estimate: CostEstimate) -> Reservation:
        """Count a request that is about to be sent, or suspend the item."""

    def save_account(self) -> None:
        """Keep the report's account where it survives this process, if there is such a store."""

    def check_media(self, file_name: str) -> None:
        """Suspend the item if it cannot read `file_name` where it runs."""

    def execute(self, fn: Callable[[Any], Any], item: Any, order: Order) -> Report:
        """Run `fn(item)` until it ends or is suspended, and return the report."""
        report, scope = self.report, ItemScope(order, ItemScope())
        try:
            with self.run.activate():
                report.result, report.failed = run_item(fn, item, scope)
        except Suspended, BaseExceptionGroup:
            if not report.suspension:
                raise
        except ChatscriptError as error:
            report.fatal_error = error
        finally:
            with self.condition:  # `asyncio.gather` leaves its other turns running
                self.condition.wait_for(lambda: not self._active_operation_count)
            report.has_missed = scope.has_missed
            for stem, transcript in self.store.transcripts.items():
                logs = [(log, order) for log, (order, _) in transcript.logs.items()]
                report.usage[stem] = TranscriptUsage(
                    logs, transcript.visits.observed, transcript.visits.bound_keys
                )
        return report

    def suspend(self, reason: SuspensionReason, detail: str = "") -> NoReturn:
        """Unwind the function. The first `reason` holds even if the function catches the exception."""
        if not self.report.suspension:
            self.report.suspension, self.report.detail = reason, detail
        raise Suspended(fails_turn=True)

    def suspend_for_driver(self) -> NoReturn:
        """Unwind the function, because it needs the driver's directory or terminal."""
        self.suspend("driver")

    def resolve_new(self, operation: Operation) -> Result:
        with self.condition:
            if self.report.suspension:
                self.suspend(self.report.suspension)
            self._active_operation_count += 1
        try:
            return self.resolve_operation(operation)
        finally:
            with self.condition:
                self._active_operation_count -= 1
                self.condition.notify_all()

    def _collect_event(self, event: object) -> None:
        if isinstance(
            event, events.TurnCompleted | events.ToolCallCompleted | events.Notice | events.FileDependency
        ):
            self.report.events.append(event)


class _ItemStore(DetachedStore):
    """Notes in the report which transcripts and media files the item needs."""

    def __init__(self, item_run: ItemRun) -> None:
        super().__init__(item_run.load_transcript, item_run.suspend_for_driver)
        self._item_run = item_run

    def open_transcript(self, name: str, stem: str = "", root: str = "") -> Transcript:
        self._item_run.report.names.setdefault(stem or compute_stem(name), name)
        return super().open_transcript(name, stem, root)

    def note_media_read(self, file_name: str) -> None:
        self._item_run.report.media.add(file_name)
        self._item_run.check_media(file_name)


class _ItemBudget(Budget):
    """Counts in the item's report, which the driver adds to the run's budget."""

    def __init__(self, item_run: ItemRun) -> None:
        super().__init__(item_run.run.config)
        self._item_run, self.account = item_run, item_run.report.account

    def record_take(self, take: Take, replayed: bool) -> None:
        super().record_take(take, replayed)
        (self._item_run.report.saved if replayed else self._item_run.report.spent).append(take)

    def reserve_request(self, estimate: CostEstimate) -> Reservation:
        return self._item_run.reserve_request(estimate)

    def save_account(self) -> None:
        self._item_run.save_account()


class DriverRun(ItemRun):
    """Runs the item on the driver, as far as it replays."""

    def __init__(self, run: Run, directory: Directory, earlier_results: EarlierResults) -> None:
        super().__init__(run, earlier_results)
        self.store.unsaved_media = run.get_component(Store).unsaved_media
        self._directory = directory

    def load_transcript(self, name: str, stem: str) -> Transcript:
        return self._directory.open_transcript(name, stem).detach(self.suspend_for_driver)

    def resolve_operation(self, operation: Operation) -> Result:
        transcript = operation.transcript and self._directory.transcripts[operation.transcript.stem]
        return MissHandler.resolve(self, operation._replace(transcript=transcript))

    def handle_miss(self, operation: Operation) -> Take:
        is_shareable = operation.policy is not Policy.ALWAYS_EXECUTE and not operation.resolver
        self.suspend("miss", operation.key if is_shareable else "")

    def reserve_request(self, estimate: CostEstimate) -> Reservation:
        self.suspend("miss")
