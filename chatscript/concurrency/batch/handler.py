"""The miss handler of `batch=True`: a reply that is not recorded joins the next batch."""

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from chatscript.concurrency.restart import RestartHandler, get_operation_id
from chatscript.core import events
from chatscript.core.cancellation import Suspended, sleep
from chatscript.core.credentials import is_local_model
from chatscript.core.messages import Take
from chatscript.core.request import OnText, Request
from chatscript.core.run import Run
from chatscript.errors import ConfigError, ModelError
from chatscript.replay.deferred import DeferredRequest
from chatscript.replay.miss_handlers import MissHandler
from chatscript.replay.operation import Operation, Policy, Result

if TYPE_CHECKING:
    from chatscript.providers.failures import Failure
    from chatscript.providers.openai.batch import EncodedRequest


class PendingRequest(NamedTuple):
    """A request for which an item is suspended."""

    operation: Operation
    request: Request
    deferred: DeferredRequest
    encoded: EncodedRequest


class BatchHandler(RestartHandler):
    """One round's run of an item's function, until it ends or needs a reply that no batch has delivered."""

    def __init__(self, run: Run, previous: BatchHandler | None, failures: dict[str, Failure]) -> None:
        super().__init__(previous.earlier_results if previous else {})
        self.pending: dict[str, PendingRequest] = {}  # by cache key
        self.awaited_keys: set[str] = set(previous.pending) if previous else set()
        self._failures = {key: failures[key] for key in self.awaited_keys if key in failures}
        self._event_counts: Counter[tuple[type, str]] = Counter()
        self._emitted: set[tuple[type, str, int]] = previous._emitted if previous else set()
        self.run = run.derive({MissHandler: self})
        self.run.active_turns = set()
        self.run.listeners = [partial(self._forward_event, run)] if run.listeners else []

    def resolve_new(self, operation: Operation) -> Result:
        results = self.earlier_results.setdefault(get_operation_id(operation), [])
        try:
            result = super().resolve_new(operation)
        except ModelError as error:
            results.append(error)
            raise
        results.append(result)
        return result

    def handle_miss(self, operation: Operation) -> Take:
        if transcript := operation.transcript:
            deferred = transcript.takes.get_deferred_request(operation.key)
            operation = operation._replace(provider=_DeferringProvider(self, operation, deferred))
        return super().handle_miss(operation)

    def defer_request(self, pending: PendingRequest) -> Suspended | ModelError:
        """Queue `pending` for the next batch and return `Suspended`; or its error, if it has just failed."""
        if failure := self._failures.pop(pending.operation.key, None):
            return failure.to_error(pending.request.settings, has_api_key=True)
        self.pending[pending.operation.key] = pending
        return Suspended()

    def wait_for_turns(self) -> None:
        """Let the item's other turns join this round. `asyncio.gather` returns at the first suspension."""
        while self.run.active_turns:
            sleep(0.002)

    def _forward_event(self, outer_run: Run, event: object) -> None:
        """Pass `event` on, unless it reports a turn or a tool call that an earlier round has reported."""
        if isinstance(event, events.TurnCompleted | events.ToolCallCompleted):
            with self._lock:
                self._event_counts[type(event), event.label] += 1
                occurrence = type(event), event.label, self._event_counts[type(event), event.label]
                if occurrence in self._emitted:
                    return
                self._emitted.add(occurrence)
        for listener in outer_run.listeners:
            listener(event)


class _DeferringProvider(NamedTuple):
    """Answers from a delivered response, or else suspends the item."""

    handler: BatchHandler
    operation: Operation
    deferred: DeferredRequest

    def generate_reply(self, request: Request, on_text: OnText | None) -> Take:
        from chatscript.providers.openai import batch

        label = self.operation.label
        if self.operation.policy is Policy.ALWAYS_EXECUTE:
            raise ConfigError(
                f"{label}: overwrite=True cannot be used with batch=True, which needs each turn to replay. "
                "To ask again, run with --overwrite or --redo."
            )
        if is_local_model(request.settings.model):
            raise ConfigError("A local model has no Batch API, and costs nothing. Leave out batch=True.")
        if provider := batch.create_delivered_provider(self.deferred, warn_if_pending=False):
            return provider.generate_reply(request, on_text)
        encoded = batch.encode_batch_request(self.operation.key, request)
        if len(encoded.data) > batch.MAX_BYTES:
            raise ModelError(f"{label} is too large for a batch. Ask it without batch=True.")
        raise self.handler.defer_request(PendingRequest(self.operation, request, self.deferred, encoded))
