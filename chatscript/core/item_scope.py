"""The scope in which code runs: the script itself, or one item of a `parallel` call."""

import sys
import threading
from contextlib import suppress
from contextvars import ContextVar
from math import inf
from typing import Any

from chatscript.core.child_processes import get_parent_process
from chatscript.core.run import get_run
from chatscript.errors import ChatscriptError

type Order = tuple[float, ...]


class ItemScope:
    """An item of `parallel`; or, with no `parent`, the script or one of the user's own threads."""

    def __init__(self, base_order: Order = (), parent: ItemScope | None = None) -> None:
        self.parent = parent
        self.has_missed = False  # something in this scope was not replayed
        self.fatal_error: ChatscriptError | None = None  # every other item would raise it too
        self.failed_fatally = threading.Event()
        self._base_order, self._sequence = base_order, 0
        self._conversations: dict[str, tuple[int, Any]] = {}  # by transcript: a count, and the last task

    @property
    def order(self) -> Order:
        """A sort key that orders transcript lines as a sequential run would.

        Threads that `parallel` did not start get `inf`, so they sort last.
        """
        return (*self._base_order, self._sequence)

    def reserve_order(self) -> Order:
        """Return the common prefix of the sort keys for the items of a new `parallel` call."""
        self._sequence += 2
        return (*self._base_order, self._sequence - 1)

    def label_conversation(self, stem: str) -> tuple[str, bool]:
        """Return a label for the next conversation in transcript `stem`, and whether a rerun reproduces it.

        The label is the conversation's number in this scope, after the number of each `parallel` call and
        item around it. It is not reproducible where threads, processes or asyncio tasks decide the order.
        """
        count, last_task = self._conversations.get(stem, (0, None))
        task = _get_current_task()
        is_racing = task and last_task and task is not last_task and task.get_loop() is last_task.get_loop()
        self._conversations[stem] = count + 1, last_task if is_racing else task
        if is_racing or inf in self._base_order or (not self.parent and get_parent_process()):
            return str(count + 1), False
        numbers = [n + 1 if depth % 2 else (n + 1) // 2 for depth, n in enumerate(self._base_order)]
        return ".".join(map(str, [*numbers, count + 1])), True

    def record_miss(self, fatal_error: ChatscriptError | None = None) -> None:
        """Mark this item, and the items around it, as not replayed, and as failed with any `fatal_error`."""
        if self.parent:
            self.has_missed, self.fatal_error = True, self.fatal_error or fatal_error
            if fatal_error:
                self.failed_fatally.set()
            self.parent.record_miss(fatal_error)


current_item: ContextVar[ItemScope | None] = ContextVar("current_item", default=None)


def get_current_scope() -> ItemScope:
    """Return the scope of the running item, or else of the script or of the user's thread."""
    if scope := current_item.get():
        return scope
    is_main_thread = threading.current_thread() is threading.main_thread()
    return get_run().get_component(ItemScope) if is_main_thread else ItemScope((inf,))


def _get_current_task() -> Any:
    """Return the running asyncio task, if any, without importing asyncio."""
    with suppress(KeyError, AttributeError, RuntimeError):
        return sys.modules["asyncio"].current_task()
    return None
