"""Decides which lines a transcript keeps. No other module does."""

from collections.abc import Collection
from typing import NamedTuple

from chatscript.core.history import HistoryLog
from chatscript.replay.transcript.lines import Line, deduplicate_lines


class RunEnd(NamedTuple):
    """How a run has ended."""

    is_clean: bool = False  # a script reached its end, in a mode that writes
    had_children: bool = False  # child processes may have used lines that this process has not seen


def is_coverage_partial(logs: Collection[HistoryLog], has_other_writer: bool) -> bool:
    """Return whether lines may be in use although this run's `logs` do not contain them."""
    return has_other_writer or any(log.is_partial for log in logs)


def may_drop_unused_lines(logs: Collection[HistoryLog], run_end: RunEnd, has_other_writer: bool) -> bool:
    """Return whether `logs` are known to hold every line that the script still uses."""
    has_all_logs = not run_end.had_children or any(log.is_collected for log in logs)
    return run_end.is_clean and has_all_logs and not is_coverage_partial(logs, has_other_writer)


def merge_lines(initial_lines: list[Line], used_lines: list[Line], drop_unused: bool) -> list[Line]:
    """Return a transcript's new lines. A line from a chat always stays, since no script reproduces it."""
    retained_lines = [line for line in initial_lines if line.from_chat or not drop_unused]
    return deduplicate_lines([*retained_lines, *used_lines])
