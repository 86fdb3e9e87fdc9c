"""State that a forked child must reset: it inherits locks and connections, but not their threads."""

import os
import sys
import threading
from collections.abc import Callable
from typing import Protocol
from weakref import WeakSet


class Resettable(Protocol):
    """An object that holds locks, threads or connections."""

    def reset_after_fork(self) -> None:
        """Drop everything that belongs to the parent's threads."""


_resettables: WeakSet[Resettable] = WeakSet()


def register_resettable(resettable: Resettable) -> None:
    """Have each forked child reset `resettable`, for as long as that object lives."""
    _resettables.add(resettable)


def call_after_fork(callback: Callable[[], object]) -> None:
    """Have each forked child call `callback`. This is for module-level state."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=callback)


def _reset_all() -> None:
    for resettable in list(_resettables):
        resettable.reset_after_fork()


call_after_fork(_reset_all)


class ForkSafeLock:
    """A lock that is free in a forked child, even if another thread of the parent held it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        register_resettable(self)

    def reset_after_fork(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        if self._lock.locked():  # it is not, if the holder itself has forked
            self._lock.release()
