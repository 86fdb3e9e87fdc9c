"""Cooperative cancellation: a caller sets a flag, and the work checks it between steps."""

import threading
import time
from contextvars import ContextVar

from chatscript.core.termination import block_if_terminating

# The flags of the caller and of every caller above it.
cancellation_flags: ContextVar[tuple[threading.Event, ...]] = ContextVar("cancellation_flags", default=())


class Cancelled(BaseException):
    """Unwinds a job whose caller no longer waits for it."""


class Suspended(BaseException):
    """Unwinds an item of `parallel` that will be started again, past any `except Exception`.

    With `fails_turn`, the interrupted turn records its finished steps, as a failed turn does.
    """

    def __init__(self, fails_turn: bool = False) -> None:
        self.fails_turn = fails_turn


def raise_if_cancelled() -> None:
    """Raise `Cancelled` if the caller, or any caller above it, has cancelled this work."""
    block_if_terminating()
    if any(flag.is_set() for flag in cancellation_flags.get()):
        raise Cancelled


def sleep(seconds: float) -> None:
    """Sleep for `seconds`, checking for cancellation four times a second."""
    deadline = time.monotonic() + seconds
    while (remaining := deadline - time.monotonic()) > 0:
        raise_if_cancelled()
        time.sleep(min(remaining, 0.25))
    raise_if_cancelled()
