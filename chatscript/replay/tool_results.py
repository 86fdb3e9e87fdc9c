"""Whether a tool call runs or replays, and which recorded result belongs to it."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from chatscript.core.messages import Take
from chatscript.core.run import get_run
from chatscript.errors import NotRecorded
from chatscript.replay.lookup import look_up_or_record, produce_take
from chatscript.replay.operation import Execute, Operation, Policy, Result
from chatscript.replay.transcript.transcript import Transcript
from chatscript.replay.transcript.visits import LabelIndex, get_take_ids


class ToolPolicy(NamedTuple):
    """How one tool call is resolved. `resolve` is its operation's resolver."""

    tool_name: str
    always_runs: bool
    binding: object  # the object that holds the tool's bound values, or None if it has none
    normalize: Callable[[str], object] | None
    on_change: Callable[[str], None]  # receives the diff of a result that differs from the recorded one

    def resolve(self, operation: Operation, on_miss: Execute) -> Result:
        """Return the call's result, and whether it was replayed."""
        transcript, key, mode = operation.transcript, operation.key, operation.mode
        assert transcript
        candidates, is_first = _find_candidates(transcript, key, operation.visit_label)
        if not mode.may_request:
            return self._resolve_offline(operation, transcript, on_miss, candidates)

        def run_tool(_: Operation) -> Take:
            return self._match_result(transcript, key, produce_take(operation, on_miss), candidates)

        if self.always_runs:
            result = run_tool(operation), False
        elif self.binding is None and key not in transcript.initial_labels:  # all visits share one result
            return look_up_or_record(operation._replace(resolver=None), run_tool)
        else:
            visits = transcript.visits
            visits.bound_keys.add(key)
            if earlier_visit := visits.results_by_binding.get((key, id(self.binding))):
                candidates = [*candidates, earlier_visit[1]]
            reusable = candidates if operation.policy is Policy.REPLAY and not mode.refreshes_all else ()
            if take := next(
                (t for t in reusable if not (operation.is_stale and operation.is_stale(t))), None
            ):
                result = take, True
            else:
                transcript.check_writable()
                result = run_tool(operation), False
            if self.binding is not None:
                visits.results_by_binding[key, id(self.binding)] = self.binding, result[0]
        if is_first or not transcript.shows_take(key, result[0]):
            transcript.takes.import_take(key, result[0], displace=is_first)
        return result

    def _resolve_offline(
        self, operation: Operation, transcript: Transcript, on_miss: Execute, candidates: list[Take]
    ) -> Result:
        key = operation.key
        is_matched_by_label = bool(candidates) and key in transcript.initial_labels
        if not self.always_runs and not is_matched_by_label:
            self._check_unambiguous(operation, transcript)
        recorded = (
            candidates[0] if candidates else look_up_or_record(operation._replace(resolver=None), on_miss)[0]
        )
        if not self.always_runs:
            return recorded, True
        result = produce_take(operation, operation.execute)
        if match := self._find_equal_take(
            result, candidates if is_matched_by_label else _list_takes(transcript, key)
        ):
            return match, False
        raise get_run().budget.record_stop_error(
            NotRecorded(
                f"{operation.label}: the result of tool {self.tool_name!r} differs from the recorded one: "
                f"{_diff_results(recorded, result)}\nThis run is offline. Run it online to record the new "
                "result, or ignore the difference with tool(fn, normalize=...) or tool(fn, replay=True)."
            )
        )

    def _check_unambiguous(self, operation: Operation, transcript: Transcript) -> None:
        """Raise `NotRecorded` if the call's position has several results, since no label chose one."""
        labels = transcript.initial_labels.get(operation.key) or transcript.visits.observed.get(operation.key)
        if (result_count := len(get_take_ids(labels or {}))) > 1:
            raise get_run().budget.record_stop_error(
                NotRecorded(
                    f"{operation.label}: tool {self.tool_name!r} has {result_count} different results at "
                    "this position, and neither the order nor its bound values say which one belongs to "
                    "this call. Threads and asyncio tasks have no fixed order.\nGive each conversation its "
                    "own name or use parallel(), and record again; or run the tools with --run-tools."
                )
            )

    def _match_result(self, transcript: Transcript, key: str, result: Take, candidates: list[Take]) -> Take:
        """Return a recorded take that equals the new `result`, if there is one, or else `result`."""
        match = self._find_equal_take(result, candidates)
        if not match and self.normalize:
            match = self._find_equal_take(result, _list_takes(transcript, key))
        if not match:
            if candidates:
                self.on_change(_diff_results(candidates[0], result))
            return result
        return match if self.always_runs else result._replace(text=match.text).with_id()

    def _find_equal_take(self, result: Take, takes: Iterable[Take]) -> Take | None:
        normalize = self.normalize or str
        expected = normalize(result.text)
        return next((t for t in takes if t.finish == result.finish and normalize(t.text) == expected), None)


def _find_candidates(transcript: Transcript, key: str, label: str) -> tuple[list[Take], bool]:
    """Return the takes that may belong to the visit `label`, best first, and whether it is the first visit.

    In a chat `label` is empty, and every visit counts as the first.
    """
    visits, labels = transcript.visits, transcript.initial_labels.get(key)
    if labels is None:
        # Read before claiming: after that, another visit may store its own result at any moment.
        takes = [] if visits.first_visitors.get(key, label) != label else _list_takes(transcript, key)
        return (takes, True) if not label or visits.claim_first(key, label) else ([], False)
    if not (index := visits.label_indexes.get(key)) or index.labels is not labels:
        transcript.get_current_take(key)  # restores takes that the cache has lost
        index = visits.label_indexes[key] = LabelIndex(labels, transcript.takes.get_takes_by_id(key))
    take = index.find_take(label)
    return [take] if take else [], not label or visits.claim_first(key, label)


def _list_takes(transcript: Transcript, key: str) -> list[Take]:
    """Return the takes of `key`: the current one, and then all of them, newest first."""
    current = transcript.get_current_take(key)
    return [current, *reversed(transcript.takes.list_takes(key)[0])] if current else []


def _diff_results(recorded: Take, result: Take) -> str:
    from chatscript.core.diffing import summarize_changes

    return summarize_changes(recorded.text, result.text)
