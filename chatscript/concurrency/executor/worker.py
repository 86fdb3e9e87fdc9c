"""Running an item on a worker, which may share no directory and no settings with the driver."""

import builtins
import io
import os
import pickle
import platform
import sys
import traceback
from collections.abc import Callable
from contextvars import Context
from dataclasses import dataclass
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import Any

from chatscript.concurrency.executor.budget_split import BudgetGrant
from chatscript.concurrency.executor.dask_checkpoint import DaskCheckpoint, open_checkpoint
from chatscript.concurrency.executor.item_run import ItemRun
from chatscript.concurrency.executor.report import (
    RecordingBundle,
    Report,
    Step,
    TranscriptSnapshot,
    compute_tag,
)
from chatscript.concurrency.restart import EarlierResults, get_operation_id
from chatscript.conversation.conversation import Conversation
from chatscript.core.budget_account import CostEstimate, Reservation
from chatscript.core.config import SnapshotConfig
from chatscript.core.item_scope import Order
from chatscript.core.messages import Json
from chatscript.core.run import Run, get_process_run
from chatscript.errors import ChatscriptError, ConfigError
from chatscript.providers.rate_limit import RateLimiters
from chatscript.replay.cache import Cache
from chatscript.replay.miss_handlers import MissHandler
from chatscript.replay.operation import Operation, Result
from chatscript.replay.paths import write_atomically
from chatscript.replay.redo import RedoProgress
from chatscript.replay.takes import open_takes
from chatscript.replay.transcript.index import get_transcript_label
from chatscript.replay.transcript.transcript import Detachment, Transcript

_OWN_THREAD_MESSAGE = (
    "On an executor's worker, a thread that the function starts has none of the run's settings or "
    "limits. Use parallel() or asyncio there, or start it with contextvars.copy_context().run."
)
_interrupted_calls: set[bytes] = set()  # ids of the calls during which this process received Ctrl-C


def get_process_identity() -> tuple[str, int]:
    return platform.node(), os.getpid()


@dataclass(repr=False)  # an executor may log its task, and the settings hold the API key
class Task:
    """The callable that is submitted. It takes no arguments, since Dask would traverse them."""

    fn: Callable[[Any], Any]
    item: Any
    order: Order
    call_id: bytes  # random, which also keeps Dask from reusing an earlier task's result
    driver_identity: tuple[str, int]  # host name and process id
    settings: Json
    has_builtin_conversation: bool  # under the command, a script need not import Conversation
    bundle: RecordingBundle
    earlier_results: EarlierResults
    grant: BudgetGrant

    def __call__(self) -> tuple[bytes, bytes]:
        """Return the report and the result, pickled separately: an unpicklable result must not lose takes."""
        if self.has_builtin_conversation:
            vars(builtins).setdefault("Conversation", Conversation)
        checkpoint = open_checkpoint(self.call_id, self.grant.id) if self.grant.is_limited else None
        with TemporaryDirectory(prefix="chatscript-") as root:
            report = Context().run(lambda: WorkerRun(root, self, checkpoint).execute_task())
            result, report.result = report.result, None
            if report.failed and not isinstance(result, ChatscriptError):
                result.add_note("On the worker:\n" + "".join(traceback.format_tb(result.__traceback__)[1:]))
            try:
                packed = _pickle_result(result, root)
            except Exception as error:
                description = f"the error {result!r}" if report.failed else "its result"
                message = f"The worker cannot send {description} back: {error}. Use plain data."
                packed, report.failed = _pickle_result(ConfigError(message), root), True
            return pickle.dumps(report), packed


class WorkerRun(ItemRun):
    """Runs the item on a worker, in the temporary directory `root`, with what the task carries."""

    def __init__(self, root: str, task: Task, checkpoint: DaskCheckpoint | None) -> None:
        process_run = get_process_run()
        run = Run(SnapshotConfig(process_run.config.working_directory, task.settings | {"dir": root}))
        self._has_own_rate = bool(task.settings["rpm"] or task.settings["tpm"])
        # Without a share of the rate, the items of one process back off together after HTTP 429.
        components: dict[type, object] = (
            {} if self._has_own_rate else {RateLimiters: process_run.get_component(RateLimiters)}
        )
        super().__init__(run.derive(components), task.earlier_results)
        self._root, self._task, self._bundle = root, task, task.bundle
        self._cache = Cache()
        self._checkpoint = checkpoint
        if checkpoint:
            self.report.account.add_totals(checkpoint.load_account())

    def execute_task(self) -> Report:
        """Run the task's function, and return the report with the files that it made."""
        task, report, blockers = self._task, self.report, get_process_run().config.blockers
        for file_name, data in self._bundle.media.items():
            if data is not None:
                write_atomically(os.path.join(self._root, "media", file_name), data)
        if task.driver_identity != get_process_identity():
            blockers[self] = _OWN_THREAD_MESSAGE
        try:
            if task.call_id in _interrupted_calls:  # the pool had queued it, so it could not be cancelled
                raise KeyboardInterrupt
            self.execute(task.fn, task.item, task.order)
        except KeyboardInterrupt:
            _interrupted_calls.add(task.call_id)
            report.suspension = "interrupt"
        finally:
            blockers.pop(self, None)
        for path in Path(self._root).rglob("*"):
            if path.is_file() and self._bundle.media.get(path.name) is None:
                report.files[path.relative_to(self._root).as_posix()] = path.read_bytes()
        report.reached_redo_targets = self.run.get_component(RedoProgress).reached
        if self._has_own_rate:
            with self.run.activate():
                limiters = self.run.get_component(RateLimiters).by_server.values()
                report.rate_delay = max((limiter.get_delay() for limiter in limiters), default=0)
        return report

    def load_transcript(self, name: str, stem: str) -> Transcript:
        snapshot = self._bundle.transcripts.get(stem)
        if snapshot is None and compute_tag(get_transcript_label(stem)) in self._bundle.available_tags:
            self.suspend("recording")
        take_rows, refreshed_keys, labels, first_visitors = snapshot or TranscriptSnapshot({}, set(), {}, {})
        takes = open_takes(self._cache, get_transcript_label(stem))
        takes.import_rows(take_rows)
        transcript = Transcript(stem, takes, Detachment(name, labels, self.suspend_for_driver))
        transcript.refreshed_keys.update(refreshed_keys)
        transcript.visits.first_visitors, transcript.visits.is_frozen = first_visitors, True
        return transcript

    def check_media(self, file_name: str) -> None:
        if file_name not in self._bundle.media and compute_tag(file_name) in self._bundle.available_tags:
            self.suspend("recording")

    def resolve_operation(self, operation: Operation) -> Result:
        previous_take = (
            operation.transcript.takes.get_local_current_take(operation.key) if operation.transcript else None
        )
        take, replayed = MissHandler.resolve(self, operation)
        self.report.steps.append(
            Step(get_operation_id(operation), operation.policy, take, replayed, previous_take)
        )
        return take, replayed

    def reserve_request(self, estimate: CostEstimate) -> Reservation:
        with self.condition, self.run.budget.lock:
            if self.report.suspension:
                self.suspend(self.report.suspension)
            if not (reservation := self._task.grant.reserve_request(self.report.account, estimate)):
                self.report.blocked_request = estimate
                self.suspend("budget")
        self.save_account()
        return reservation

    def save_account(self) -> None:
        if self._checkpoint:
            with self.run.budget.lock:
                self._checkpoint.save_account(self.report.account)


def _pickle_result(result: object, root: str) -> bytes:
    """Pickle `result`, with paths under the worker's temporary directory `root` made relative."""

    def persistent_id(value: object) -> tuple[bool, str] | None:
        if isinstance(value, str | PurePath) and str(value).startswith(root):
            return isinstance(value, str), str(value).removeprefix(root)
        return None

    # Where the executor uses cloudpickle, the script's own classes can only be sent with it.
    base_class = sys.modules.get("cloudpickle", pickle).Pickler
    pickler_class = type("PathPickler", (base_class,), {"persistent_id": staticmethod(persistent_id)})
    file = io.BytesIO()
    pickler_class(file).dump(result)
    return file.getvalue()


def unpickle_result(data: bytes, root: str) -> Any:
    """Unpickle the result `data`, with its paths moved under the driver's directory `root`."""

    class PathUnpickler(pickle.Unpickler):
        def persistent_load(self, path: tuple[bool, str]) -> object:
            return root + path[1] if path[0] else Path(root + path[1])

    return PathUnpickler(io.BytesIO(data)).load()
