"""One thread at a time for each key, so that concurrent cache misses share one request."""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from chatscript.core.cancellation import raise_if_cancelled
from chatscript.core.forking import register_resettable
from chatscript.errors import ModelError


class _InFlight:
    """The work of the thread that holds a key."""

    def __init__(self) -> None:
        self.done = threading.Event()
        self.error: ModelError | None = None


class SingleFlight:
    """Cancellable locks by key. A `ModelError` of the holder is raised in the threads that wait for it."""

    def __init__(self) -> None:
        self._in_flight: dict[Hashable, _InFlight] = {}
        register_resettable(self)

    def reset_after_fork(self) -> None:
        self._in_flight.clear()

    @contextmanager
    def acquire(self, key: Hashable) -> Iterator[bool]:
        """Hold `key` for the block, and yield whether this thread had to wait for it."""
        flight, has_waited = _InFlight(), False
        while (holder := self._in_flight.setdefault(key, flight)) is not flight:
            has_waited = True
            while not holder.done.wait(0.25):
                raise_if_cancelled()
            if holder.error:
                raise holder.error
        try:
            yield has_waited
        except ModelError as error:
            flight.error = error
            raise
        finally:
            self._in_flight.pop(key, None)
            flight.done.set()
