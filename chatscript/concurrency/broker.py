"""A queue and a thread in front of a conversation, for messages that arrive while it is answering.

Callbacks, those of futures too, never run under the lock, so they may use the broker.
"""

import atexit
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from contextvars import ContextVar, copy_context
from inspect import iscoroutinefunction
from typing import Any, Literal, NamedTuple, Self

from chatscript.conversation.conversation import Conversation, get_history, resolve_next_settings
from chatscript.core.cancellation import Cancelled, cancellation_flags
from chatscript.core.run import get_run
from chatscript.core.templates import render_template
from chatscript.core.text import escape_controls
from chatscript.errors import ChatscriptError, ConfigError, ModelError, format_suggestion
from chatscript.memory.recent import Window
from chatscript.providers.retry_policy import RetryPolicy

QUEUE_POLICIES = ("block", "drop_oldest", "reject")
DEFAULT_MEMORY = (Window(messages=20),)
RETRY_POLICY = RetryPolicy(unreachable_retries=20, uses_circuit_breaker=False)  # about five minutes
_log = logging.getLogger("chatscript")
_current_broker: ContextVar[Broker | None] = ContextVar("serving", default=None)


class _ReplyFuture(Future[str]):
    """A future that can be cancelled until its message is sent."""

    is_notified = False

    def mark_running(self) -> bool:
        """Return False if the future was cancelled. `wait` and `as_completed` see that only after this."""
        if not self.is_notified:
            self.is_notified = True
            self.set_running_or_notify_cancel()
        return not self.cancelled()

    def force_cancel(self) -> None:
        if not self.cancel():
            self.set_exception(CancelledError())
        self.mark_running()


class QueuedMessage(NamedTuple):
    """A message, as callbacks get it."""

    text: str
    extra: Any
    future: _ReplyFuture


class Broker:
    """Answers messages in the order in which they were put. `interval` is in seconds."""

    def __init__(
        self,
        conversation: Conversation,
        on_ask: Callable[[QueuedMessage], object] | None = None,
        on_answer: Callable[[QueuedMessage, str], object] | None = None,
        on_error: Callable[[QueuedMessage, Exception], object] | None = None,
        max_queue: int = 10,
        interval: float = 0,
        when_full: Literal["block", "drop_oldest", "reject"] = "block",
    ) -> None:
        _check_arguments(conversation, [on_ask, on_answer, on_error], max_queue, interval, when_full)
        self.conversation = conversation
        self._on_ask, self._on_answer, self._on_error = on_ask, on_answer, on_error
        self._max_queue, self._interval, self._when_full = max_queue, interval, when_full
        self._queue: deque[QueuedMessage] = deque()
        self._condition = threading.Condition()
        self._started = self._busy = self._closed = False
        self._abandoned = threading.Event()
        self._error: BaseException | None = None  # the error that stopped the broker thread
        self._creator_thread = threading.current_thread()
        self._request_lock = threading.Lock()  # a turn's tools may make requests concurrently
        self._last_request_time = -math.inf

    @property
    def full(self) -> bool:
        """Whether the queue is full. The message that is being answered does not count."""
        return 0 < self._max_queue <= len(self._queue)

    def put(self, text: str, extra: Any = None) -> Future[str]:
        """Queue a message. Its future gives the reply or the error, and is cancelled if it is dropped."""
        text = render_template(text)
        if not isinstance(text, str):
            raise ConfigError(f"put() takes text, not {type(text).__name__}. Other data goes in extra=.")
        message, is_broker_thread = QueuedMessage(text, extra, _ReplyFuture()), _current_broker.get() is self
        with self._condition:
            # The broker thread never blocks, because it would wait for itself.
            if self.full and self._when_full == "block" and not is_broker_thread:
                if not self._started and threading.current_thread() is self._creator_thread:
                    raise ConfigError("The queue is full, and nothing empties it. Call start() first.")
                self._condition.wait_for(lambda: not self.full or self._closed)
            if self._closed and not is_broker_thread:
                raise self._error or ConfigError("This broker is closed, and takes no more messages.")
            dropped = message if self._closed or (self.full and self._when_full == "reject") else None
            if not dropped:
                dropped = self._queue.popleft() if self.full and self._when_full == "drop_oldest" else None
                self._queue.append(message)
                self._condition.notify_all()
        if dropped:
            dropped.future.force_cancel()
        return message.future

    def start(self) -> Self:
        """Start answering on a new thread."""
        if self._mark_started():
            atexit.register(self._close_at_exit)
            run, arguments = copy_context().run, [self._process_queue]
            threading.Thread(target=run, args=arguments, name="chatscript-broker", daemon=True).start()
        return self

    def run(self) -> None:
        """Answer on this thread, until the broker is closed."""
        if self._mark_started():
            copy_context().run(self._process_queue)
        self._wait_until(lambda: self._closed and self._is_idle())

    def join(self) -> None:
        """Wait until no message is left to answer."""
        if self._queue:
            self.start()
        self._wait_until(self._is_idle)

    def close(self, drain: bool = True) -> None:
        """Stop accepting messages, and wait for those in the queue; without `drain`, cancel them."""
        self._stop_accepting(drain)
        self.join()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self._stop_accepting(drain=error is None)
        if error is None:
            self.join()
        elif isinstance(error, Exception):  # Ctrl-C does not wait
            with suppress(Exception):
                self.join()

    def _mark_started(self) -> bool:
        """Mark the broker as started, and return whether this call was the first to do so."""
        with self._condition:
            started, self._started = self._started, True
        return not started

    def _is_idle(self) -> bool:
        return not self._queue and not self._busy

    def _wait_until(self, is_done: Callable[[], bool]) -> None:
        if _current_broker.get() is self:
            return
        with self._condition:
            self._condition.wait_for(is_done)
        if self._error:
            raise self._error

    def _stop_accepting(self, drain: bool, error: BaseException | None = None) -> int:
        """Close the queue, cancel its messages unless `drain` is set, and return the number cancelled."""
        with self._condition:
            self._closed, self._error = True, self._error or error
            cancelled_messages = [] if drain else [self._queue.popleft() for _ in range(len(self._queue))]
            if not drain:
                self._abandoned.set()
            self._condition.notify_all()
        for message in cancelled_messages:
            message.future.force_cancel()
        return len(cancelled_messages)

    def _close_at_exit(self) -> None:
        """Cancel the queued messages, but wait for a request in flight, which is already paid for."""
        if count := self._stop_accepting(drain=False):
            _log.warning(
                "The program ended with %d messages in a broker's queue. close() answers them.", count
            )
        with suppress(BaseException):
            self._wait_until(self._is_idle)

    def _process_queue(self) -> None:
        _current_broker.set(self)
        try:
            while message := self._take_next_message():
                self._process_message(message)
        except BaseException as error:  # Ctrl-C under run(), or sys.exit() in a callback
            self._stop_accepting(False, error)
        finally:
            atexit.unregister(self._close_at_exit)
            with self._condition:
                self._busy = False
                self._condition.notify_all()

    def _take_next_message(self) -> QueuedMessage | None:
        with self._condition:
            self._busy = False
            self._condition.notify_all()
            self._condition.wait_for(lambda: self._queue or self._closed)
            self._busy = bool(self._queue)
            self._condition.notify_all()  # wakes a put() that is blocked on a full queue
            return self._queue.popleft() if self._queue else None

    def _process_message(self, message: QueuedMessage) -> None:
        future = message.future
        try:
            reply = copy_context().run(self._generate_reply, message)
        except Exception as error:
            if _is_fatal(error):
                self._stop_accepting(False, error)
            if future.mark_running():
                future.set_exception(error)
            self._report_error(message, error)
        except BaseException as error:
            future.force_cancel()
            if not isinstance(error, Cancelled):
                raise
        else:
            future.set_result(reply)
            self._invoke_callback(self._on_answer, message, reply)

    def _generate_reply(self, message: QueuedMessage) -> str:
        """Return the reply to `message`. On failure, remove `message` from the history."""
        outer_context, history = copy_context(), get_history(self.conversation)
        message_count = len(history.messages)

        def start_message() -> None:
            if not message.future.running():
                if not message.future.mark_running():
                    raise Cancelled
                outer_context.run(self._invoke_callback, self._on_ask, message)

        def wait_for_interval() -> None:
            with self._request_lock:
                if self._abandoned.wait(max(0, self._last_request_time + self._interval - time.monotonic())):
                    raise Cancelled
                start_message()
                self._last_request_time = time.monotonic()

        run = get_run().derive({RetryPolicy: RETRY_POLICY})
        run.before_request = wait_for_interval
        run.activate()  # for the rest of this context, which is the message's own
        cancellation_flags.set((*cancellation_flags.get(), self._abandoned))
        if message.future.cancelled():
            raise Cancelled
        try:
            self.conversation.user(message.text)
            if resolve_next_settings(self.conversation).is_memory_set:
                reply = self.conversation.assistant()
            else:
                reply = self.conversation.assistant(memory=DEFAULT_MEMORY)
        except BaseException:
            history.retract_unanswered(keep=message_count)
            raise
        start_message()  # a replay makes no request
        return reply

    def _invoke_callback(
        self, callback: Callable[..., object] | None, message: QueuedMessage, *args: object
    ) -> None:
        try:
            if callback:
                callback(message, *args)
        except Exception as error:
            self._report_error(message, error)

    def _report_error(self, message: QueuedMessage, error: Exception) -> None:
        if self._on_error:
            try:
                self._on_error(message, error)
                return
            except Exception as failure:
                error = failure
        exc_info = None if isinstance(error, ModelError) or _is_fatal(error) else error
        _log.error("%s", escape_controls(f"Broker {self.conversation.name!r}: {error}"), exc_info=exc_info)


def _is_fatal(error: Exception) -> bool:
    """Return whether every other message would fail with `error` too."""
    return isinstance(error, ChatscriptError) and error.fatal


def _check_arguments(
    conversation: object, callbacks: list[Any], max_queue: object, interval: object, when_full: str
) -> None:
    if not isinstance(conversation, Conversation):
        raise ConfigError(f"Broker() takes a Conversation, not {type(conversation).__name__}.")
    for callback in filter(None, callbacks):
        if not callable(callback) or iscoroutinefunction(callback):
            raise ConfigError(f"A broker's callback is a plain function, and not async; {callback!r} is not.")
    if type(max_queue) is not int or max_queue < 0:
        raise ConfigError(f"max_queue must be a whole number, or 0 for no limit; not {max_queue!r}.")
    if not isinstance(interval, int | float) or not 0 <= interval < threading.TIMEOUT_MAX:
        raise ConfigError(f"interval must be a number of seconds, 0 or more, not {interval!r}.")
    if when_full not in QUEUE_POLICIES:
        hint = (
            format_suggestion(str(when_full), QUEUE_POLICIES) or f" Use one of: {', '.join(QUEUE_POLICIES)}."
        )
        raise ConfigError(f"when_full cannot be {when_full!r}.{hint}")
