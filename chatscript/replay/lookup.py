"""Looking an operation up, and recording its take on a miss. One miss makes one request."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from chatscript.core import events
from chatscript.core.callsite import format_call_site
from chatscript.core.cancellation import raise_if_cancelled
from chatscript.core.item_scope import current_item
from chatscript.core.messages import Take
from chatscript.core.run import emit, get_run
from chatscript.errors import ConfigError
from chatscript.replay.operation import Execute, Operation, Policy, Result
from chatscript.replay.store import get_store
from chatscript.replay.transcript.transcript import Transcript

if TYPE_CHECKING:
    from chatscript.replay.overwrite_journal import OverwriteJournal


def look_up_or_record(operation: Operation, on_miss: Execute) -> Result:
    """Return the recorded take of `operation` if it is usable, and otherwise record that of `on_miss`."""
    transcript = operation.transcript
    if operation.resolver and transcript:
        return operation.resolver(operation, on_miss)
    if not operation.mode.may_request:
        take = transcript.get_current_take(operation.key) if transcript else None
        return (take, True) if take else (on_miss(operation), False)
    if transcript is None:
        return produce_take(operation, on_miss, lambda: "live mode"), False
    if operation.policy is Policy.ALWAYS_EXECUTE:
        return _record_take(operation, transcript, on_miss, "overwrite=True"), False

    take = transcript.get_current_take(operation.key)
    if take and not _get_refresh_reason(operation, transcript, take):
        return take, True
    with (
        resume_overwrite_after_ctrl_c(),
        get_store().in_flight.acquire((transcript, operation.key)),
        transcript.takes.acquire_lease(operation.key),
    ):
        return _resolve_exclusively(operation, transcript, on_miss)


def is_recorded(operation: Operation) -> bool:
    """Return whether `operation` would replay now."""
    transcript = operation.transcript
    if transcript is None or operation.policy is Policy.ALWAYS_EXECUTE:
        return False
    take = transcript.get_current_take(operation.key)
    return bool(take and not _get_refresh_reason(operation, transcript, take))


def produce_take(operation: Operation, execute: Execute, explain: Callable[[], str] = str) -> Take:
    """Announce the miss, call `execute`, and count the new take in the budget. It is not stored."""
    raise_if_cancelled()
    run = get_run()
    if run.listeners and not operation.is_quiet and not current_item.get():
        emit(events.CacheMiss(operation.label + format_call_site(), explain()))
    take = execute(operation).with_id()
    run.budget.record_take(take, replayed=False)
    return take


_STALE_REASON = "the recorded result is out of date"


def _get_refresh_reason(operation: Operation, transcript: Transcript, take: Take) -> str:
    """Return why the current `take` must be replaced, or "" if it can replay."""
    if operation.policy is Policy.REFRESH:
        reason = "redo"
    elif operation.mode.refreshes_all and not _get_journal().has_take(operation.key, take):
        reason = "overwrite mode"
    elif (
        operation.is_failure
        and operation.is_failure(take)
        and get_run().config.get_boolean_option("retry_failed")
    ):
        reason = "retry of a recorded failure"
    else:
        return _STALE_REASON if operation.is_stale and operation.is_stale(take) else ""
    return "" if operation.key in transcript.refreshed_keys else reason


def _resolve_exclusively(operation: Operation, transcript: Transcript, on_miss: Execute) -> Result:
    """Look `operation` up again, since the previous holder of its lease may have recorded it."""
    key, is_stale = operation.key, operation.is_stale
    take = transcript.get_current_take(key)
    refresh_reason = _get_refresh_reason(operation, transcript, take) if take else ""
    if take and not refresh_reason:
        return take, True
    if is_stale and refresh_reason == _STALE_REASON:  # undoing an edit brings the earlier take back
        for earlier_take in reversed(transcript.takes.list_takes(key)[0]):
            if not is_stale(earlier_take):
                transcript.takes.import_take(key, earlier_take)
                return earlier_take, True
    take = _record_take(operation, transcript, on_miss, refresh_reason)
    # A failure from this run is not retried in this run.
    is_failure = operation.is_failure and operation.is_failure(take)
    if operation.policy is Policy.REFRESH or operation.mode.refreshes_all or is_failure:
        transcript.refreshed_keys.add(key)
    if operation.mode.refreshes_all and not is_failure:
        _get_journal().add_take(key, take)
    return take, False


@contextmanager
def resume_overwrite_after_ctrl_c() -> Iterator[None]:
    """Mark an overwrite as interrupted if Ctrl-C ends the block, even if the script then catches it."""
    try:
        yield
    except KeyboardInterrupt:
        if get_run().mode.refreshes_all:
            _get_journal().is_interrupted = True
        raise


def _get_journal() -> OverwriteJournal:
    from chatscript.replay.overwrite_journal import OverwriteJournal

    return get_run().get_component(OverwriteJournal)


def _record_take(operation: Operation, transcript: Transcript, on_miss: Execute, refresh_reason: str) -> Take:
    """Produce and store a take. If `refresh_reason` is set, the new take replaces the current one."""
    transcript.check_writable()
    take = produce_take(operation, on_miss, lambda: refresh_reason or operation.explain_miss())
    displace = bool(refresh_reason)
    try:
        try:
            current_take = transcript.takes.add_take(operation.key, take, displace)
        except KeyboardInterrupt:  # the take is paid for, so it is stored nevertheless
            transcript.takes.import_take(operation.key, take, displace)
            raise
    except ConfigError as error:
        raise ConfigError(
            f"{error}\nThis answer could not be stored, so here it is:\n\n{take.text}"
        ) from None
    return take if operation.is_streamed else current_take
