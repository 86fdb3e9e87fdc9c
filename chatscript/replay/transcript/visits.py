"""The order of several tool results for one cache key.

A tool result's cache key covers only the history. One run can reach that key many times and get different
results, as when each customer has a tool bound to their own account. Each arrival is a *visit*, with a label
that a rerun computes again: its order, and a hash of the tool's bound values.
The transcript lists the labels of each result, and a replay follows them.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

from chatscript.core.history import HistoryLog
from chatscript.core.item_scope import get_current_scope
from chatscript.core.messages import Entry, Take
from chatscript.replay.transcript.lines import Line

UNORDERED = "?"  # starts the label of every visit whose order a rerun cannot reproduce

type Labels = Mapping[str, dict[str, str]]  # take ids by cache key and label; UNORDERED's are space-separated


class Visits:
    """One run's visits to the tool results of one transcript."""

    def __init__(self) -> None:
        self.observed: dict[str, dict[str, str]] = {}
        self.bound_keys: set[str] = set()  # those that need labels even when all results are equal
        self.first_visitors: dict[str, object] = {}
        self.is_frozen = False  # on a worker, which cannot know whether its visit is the run's first
        self.results_by_binding: dict[tuple[str, int], tuple[object, Take]] = {}
        self.label_indexes: dict[str, LabelIndex] = {}  # by cache key
        self._conversations: dict[HistoryLog, tuple[str, Counter[str]]] = {}  # label, and visits by cache key

    def register_conversation(self, log: HistoryLog, stem: str) -> None:
        """Label a conversation at its first turn with tools. Call it on the script's own thread."""
        if log not in self._conversations:
            label, is_reproducible = get_current_scope().label_conversation(stem)
            self._conversations[log] = (label if is_reproducible else UNORDERED + label, Counter())

    def create_label(self, log: HistoryLog, key: str) -> str:
        """Return the label of a conversation's next visit to `key`. A rewind can repeat a visit."""
        label, counts = self._conversations.get(log) or (UNORDERED, Counter())
        counts[key] += 1
        return label if counts[key] == 1 else f"{label}+{counts[key] - 1}"

    def claim_first(self, key: str, label: str) -> bool:
        """Return whether `label` is the first visit to `key` in this run."""
        visitor = object() if label.startswith(UNORDERED) else label
        if self.is_frozen:
            return self.first_visitors.get(key) == visitor
        return self.first_visitors.setdefault(key, visitor) == visitor

    def record_visit(self, key: str, label: str, take_id: str) -> None:
        """Record that the visit `label` got the take `take_id`."""
        _add_label(self.observed.setdefault(key, {}), label, take_id)

    def include_visits(self, observed: Labels) -> None:
        """Add the visits that another process of this run has `observed`."""
        for key, labels in observed.items():
            for label, take_ids in labels.items():
                for take_id in take_ids.split():
                    self.record_visit(key, label, take_id)

    def merge_labels(self, recorded: Labels, replace: bool) -> Labels:
        """Return the labels to write. With `replace`, a visited key keeps none of the `recorded` ones."""
        merged = dict(recorded)
        for key, observed in self.observed.copy().items():
            earlier = {} if replace else merged.get(key, {})
            labels = {label: ids for label, ids in earlier.items() if not label.startswith(UNORDERED)}
            labels |= observed.copy()
            if len(get_take_ids(labels)) > 1 or (len(labels) > 1 and key in self.bound_keys):
                merged[key] = labels
            else:
                merged.pop(key, None)
        return merged


class LabelIndex:
    """Finds the take of a visit among the recorded `labels` of one cache key."""

    def __init__(self, labels: dict[str, str], takes_by_id: dict[str, Take]) -> None:
        self.labels, self._takes_by_id = labels, takes_by_id
        self._is_ordered = not any(label.startswith(UNORDERED) for label in labels)
        self._ids_by_binding: dict[str, set[str]] = {}
        for label, take_ids in labels.items():
            self._ids_by_binding.setdefault(split_label(label)[1], set()).update(take_ids.split())
        self._bindings_found_in_order: set[str] = set()

    def find_take(self, label: str) -> Take | None:
        """Return the take recorded in the order of `label`; or else the only one with its bound values."""
        order, binding_hash = split_label(label)
        if self._is_ordered and (take_id := self.labels.get(label) or self.labels.get(order)):
            self._bindings_found_in_order.add(binding_hash)
            return self._takes_by_id.get(take_id)
        # Values that have matched in order and then do not are state that only a real run would advance.
        is_usable = binding_hash and binding_hash not in self._bindings_found_in_order
        take_ids = self._ids_by_binding.get(binding_hash, ()) if is_usable else ()
        return self._takes_by_id.get(next(iter(take_ids))) if len(take_ids) == 1 else None


def add_binding(order: str, binding_hash: str) -> str:
    """Return the label of a visit."""
    return f"{order}={binding_hash}" if binding_hash else order


def split_label(label: str) -> tuple[str, str]:
    """Return a label's order and its hash of bound values, which may be empty."""
    order, _, binding_hash = label.partition("=")
    return order, binding_hash


def get_take_ids(labels: dict[str, str]) -> set[str]:
    """Return the distinct take ids among one key's labels."""
    return {take_id for take_ids in labels.values() for take_id in take_ids.split()}


def _add_label(labels: dict[str, str], label: str, take_id: str) -> None:
    if is_unordered := label.startswith(UNORDERED):
        label = add_binding(UNORDERED, split_label(label)[1])
    if not is_unordered or label not in labels:
        labels[label] = take_id
    elif take_id not in labels[label]:
        labels[label] += f" {take_id}"


def read_labels(lines: Iterable[Line]) -> Labels:
    """Return the labels that the tool results in `lines` carry."""
    labels: dict[str, dict[str, str]] = {}
    for entry in (entry for line in lines for entry in line.entries):
        if entry.message.role == "tool" and entry.take and entry.take.context and not entry.origin:
            visits = entry.take.context.get("visits")
            for label in visits if isinstance(visits, list) else ():
                _add_label(labels.setdefault(entry.key, {}), str(label), entry.take.id)
    return labels


def apply_labels(lines: list[Line], labels: Labels) -> list[Line]:
    """Return `lines` with each result's `labels` on its first entry. A labelled result is never replaced."""
    unwritten_labels: dict[str, list[str]] = {}
    for key, key_labels in labels.items():
        for label in sorted(key_labels, key=lambda label: (len(label), label)):
            for take_id in key_labels[label].split():
                unwritten_labels.setdefault(f"{key}/{take_id}", []).append(label)
    labelled_references = set(unwritten_labels)

    def label_entry(entry: Entry) -> Entry:
        if entry.message.role != "tool" or not entry.take or not (entry.take.context or entry.key in labels):
            return entry
        visits = None if entry.origin else unwritten_labels.pop(entry.take_reference, None)
        replaced = entry.take_reference not in labelled_references if entry.key in labels else entry.replaced
        take = entry.take._replace(context={"visits": visits} if visits else None)
        return entry._replace(take=take, replaced=replaced)

    return [line._replace(entries=list(map(label_entry, line.entries))) for line in lines]
