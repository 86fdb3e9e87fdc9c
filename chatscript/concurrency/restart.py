"""Starting an item's function again without repeating its operations.

A batch and an executor both suspend an item that cannot go on, and later run its function from the start.
The results of its earlier runs are returned as they were, so the effect is that of a single run: nothing is
counted twice, and each tool call runs once.
"""

import threading
from collections import Counter

from chatscript.core.item_scope import get_current_scope
from chatscript.errors import ModelError
from chatscript.replay.miss_handlers import MissHandler
from chatscript.replay.operation import Operation, Result

type OperationId = tuple[str, str, str]  # the transcript's stem, the cache key and any visit label
type EarlierResults = dict[OperationId, list[Result | ModelError]]  # in the order of their occurrence


def get_operation_id(operation: Operation) -> OperationId:
    """Return what identifies `operation` across the runs of an item's function."""
    return operation.transcript.stem if operation.transcript else "", operation.key, operation.visit_label


class RestartHandler(MissHandler):
    """The miss handler for one run of an item's function."""

    def __init__(self, earlier_results: EarlierResults) -> None:
        self.earlier_results = earlier_results
        self.occurrences: Counter[OperationId] = Counter()
        self._lock = threading.Lock()

    def resolve(self, operation: Operation) -> Result:
        operation_id = get_operation_id(operation)
        with self._lock:
            index = self.occurrences[operation_id]
            self.occurrences[operation_id] += 1
        results = self.earlier_results.get(operation_id, ())
        if index >= len(results):
            return self.resolve_new(operation)
        if isinstance(result := results[index], ModelError):
            raise result
        if not result[1] and not operation.resolver:
            get_current_scope().record_miss()
        return result

    def resolve_new(self, operation: Operation) -> Result:
        """Resolve an operation that no earlier run of the function has reached."""
        return super().resolve(operation)
