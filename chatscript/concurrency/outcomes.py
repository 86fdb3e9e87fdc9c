"""The results and failures of one `parallel` call."""

import reprlib
import threading
from typing import Any, Self

from chatscript.core import events
from chatscript.core.callsite import find_raise_site
from chatscript.core.item_scope import ItemScope, get_current_scope
from chatscript.core.run import emit, get_run
from chatscript.errors import ChatscriptError, ItemsFailed


class Outcomes:
    """Collects each item's result or exception, and reports progress while it is entered."""

    def __init__(self, items: list[Any]) -> None:
        self.items = items
        self.results: list[Any] = [None] * len(items)
        self.failures: dict[int, Exception] = {}
        self.done_count = self.replayed_count = 0
        self._parent_scope = get_current_scope()
        self._shows_progress = not self._parent_scope.parent  # a nested `parallel` shows no progress bar
        self._order = self._parent_scope.reserve_order()
        self._lock = threading.Lock()

    def create_scope(self, index: int) -> ItemScope:
        return ItemScope((*self._order, index), self._parent_scope)

    def record_outcome(self, index: int, result: Any, failed: bool, has_missed: bool) -> None:
        """Record the `result` of item `index`, which is its exception if `failed` is set."""
        with self._lock:
            self.results[index] = result
            self.done_count += 1
            if failed:
                self.failures[index] = result
            elif not has_missed:
                self.replayed_count += 1
            self._report_progress()

    def _report_progress(self, is_finished: bool = False) -> None:
        if self._shows_progress and get_run().listeners:
            counts = self.done_count, len(self.items), self.replayed_count, len(self.failures)
            emit(events.ParallelProgress(*counts, is_finished))

    def __enter__(self) -> Self:
        self._report_progress()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._report_progress(is_finished=True)
            self._shows_progress = False  # after Ctrl-C, pool threads may still finish items

    def get_results(self) -> list[Any]:
        """Return the results, or raise `ItemsFailed` if any item failed."""
        if not self.failures:
            return self.results
        failed = {index: self.failures[index] for index in sorted(self.failures)}
        text_lines = [f"{len(failed):,} of {len(self.items):,} items failed. A rerun pays only for those."]
        for index, error in list(failed.items())[:3]:
            type_prefix = "" if isinstance(error, ChatscriptError) else f"{type(error).__name__}: "
            raise_site = find_raise_site(error)
            location = f", at {raise_site}" if raise_site else ""
            text_line = f"  item {index}, {reprlib.repr(self.items[index])}{location}: {type_prefix}{error}"
            text_lines.append(text_line.replace("\n", "\n    "))
        if len(failed) > 3:
            text_lines.append(f"  and {len(failed) - 3:,} more")
        results = [None if index in failed else result for index, result in enumerate(self.results)]
        failed_items = {index: self.items[index] for index in failed}
        raise ItemsFailed("\n".join(text_lines), failed_items, failed, results) from failed[min(failed)]
