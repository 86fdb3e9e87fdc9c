"""A transcript as one run uses it: its takes, the lines that the run adds, and its file."""

from collections.abc import Callable
from functools import cached_property
from math import inf
from typing import TYPE_CHECKING, NoReturn

from chatscript.core.history import History, HistoryLog
from chatscript.core.item_scope import Order, get_current_scope
from chatscript.core.messages import Entry, Take
from chatscript.replay.takes import Takes
from chatscript.replay.transcript.file import TranscriptFile
from chatscript.replay.transcript.lines import Line, create_line
from chatscript.replay.transcript.merge import RunEnd, is_coverage_partial, may_drop_unused_lines, merge_lines
from chatscript.replay.transcript.visits import Labels, Visits

if TYPE_CHECKING:
    from chatscript.replay.transcript.drafts import Draft


class Detachment:
    """Stands in for the file of a transcript that exists only in memory."""

    def __init__(self, name: str, labels: Labels, on_file_access: Callable[[], NoReturn]) -> None:
        self.name = name
        self.initial_labels = labels
        self.on_file_access = on_file_access


class Transcript:
    """The recordings of one conversation name. Each conversation that uses it contributes a history log."""

    def __init__(self, stem: str, takes: Takes, backing: TranscriptFile | Detachment) -> None:
        self.stem = stem
        self.takes = takes
        # With their scope's order, and their order of arrival.
        self.logs: dict[HistoryLog, tuple[Order, int]] = {}
        self.is_dirty = False  # this run has used a take that the file does not show
        self._backing = backing
        self._file = backing if isinstance(backing, TranscriptFile) else None
        self._load_count_at_join = 0

    @property
    def name(self) -> str:
        return self._backing.name

    @property
    def file(self) -> TranscriptFile:
        """The transcript's file. A detached transcript calls its `on_file_access` instead."""
        if isinstance(self._backing, Detachment):
            self._backing.on_file_access()
        return self._backing

    @property
    def initial_labels(self) -> Labels:
        """The recorded order of tool results, as this run found it."""
        return self._backing.initial_labels

    @property
    def has_several_edits(self) -> bool:
        """Whether the file shows more than one manually edited take."""
        return self._file is not None and self._file.index.edit_count > 1

    @cached_property
    def refreshed_keys(self) -> set[str]:
        """The cache keys that this run has requested again."""
        return set()

    @property
    def visits(self) -> Visits:
        """This run's tool calls. It is created on first use, atomically."""
        visits: Visits = vars(self).get("_visits") or vars(self).setdefault("_visits", Visits())
        return visits

    @property
    def has_visits(self) -> bool:
        """Whether this run has used `visits`, which this property does not create."""
        return "_visits" in vars(self)

    def detach(self, on_file_access: Callable[[], NoReturn]) -> Transcript:
        """Return a transcript with the same takes and no file, whose lines are never written."""
        return Transcript(self.stem, self.takes, Detachment(self.name, self.initial_labels, on_file_access))

    def get_current_take(self, key: str) -> Take | None:
        """Return the current take of `key`, if it has any."""
        return self._file.get_current_take(key) if self._file else self.takes.get_current_take(key)

    def shows_take(self, key: str, take: Take) -> bool:
        """Return whether the file shows `take` as current for `key`, and has no conflict markers."""
        file = self._file
        return bool(file and take.id in file.current_take_ids.get(key, "") and not file.index.has_conflict)

    def has_unsaved_entries(self, entries: list[Entry]) -> bool:
        """Return whether any of `entries` has a take that the file does not show."""
        return any(entry.take and not self.shows_take(entry.key, entry.take) for entry in entries)

    def check_writable(self) -> None:
        """Raise `ConfigError` if a new take could not be stored. Call it before paying for one."""
        if self._file:
            self._file.check_writable()
        self.takes.check_shared_cache()

    def add_log(self, log: HistoryLog, order: Order | None = None) -> None:
        """Make `log` part of this run's lines, sorted by `order`, which defaults to the current scope's."""
        if log not in self.logs:
            if self._file and not self.logs:
                self._load_count_at_join = self._file.load_count
            self.logs[log] = (order or get_current_scope().order, len(self.logs))

    def get_line_index(self, log: HistoryLog) -> int:
        """Return how many of this run's lines began before the current line of `log`."""
        return self.logs.get(log, ((), len(self.logs)))[1] + len(log.abandoned_lines)

    def list_used_lines(self) -> list[Line]:
        """Return this run's lines, in an order that does not depend on which thread was faster."""

        def get_sort_key(item: tuple[HistoryLog, tuple[Order, int]]) -> tuple[Order, list[bytes], int]:
            log, (order, arrival) = item
            is_tied = order[0] == inf and len(self.logs) > 1
            return order, History(log.entries[:]).digests if is_tied else [], arrival

        logs = [log for log, _ in sorted(self.logs.copy().items(), key=get_sort_key)]
        return [
            create_line(entries, log.from_chat)
            for log in logs
            for entries in (*log.abandoned_lines, log.entries)
        ]

    def list_lines(self) -> list[Line]:
        """Return every line: those that this run found in the file, and then its own."""
        self.file.refresh()
        return merge_lines(self.file.load_initial_lines(), self.list_used_lines(), drop_unused=False)

    def keeps_unused_lines(self) -> bool:
        """Return whether even a clean end of this run would keep the lines that it has not used."""
        return is_coverage_partial([*self.logs], self._has_other_writer())

    def mark_dirty_if_overwritten(self) -> None:
        """Detect that another script has dropped the lines that this run had written."""
        self.file.refresh()
        if not self.file.written_version:
            self.is_dirty |= any(self.has_unsaved_entries(line.entries) for line in self.list_used_lines())

    def needs_write(self, run_end: RunEnd) -> bool:
        """Return whether `write(run_end)` could change the file."""
        if self.is_dirty:
            return True
        if not self.logs or not (self.file.index.has_unused_lines or self.has_visits):
            return False
        drop_unused = self._may_drop_unused_lines(run_end)
        has_new_labels = self._merge_labels(drop_unused) != self.file.stored_labels
        return has_new_labels or (drop_unused and self.file.index.has_unused_lines)

    def write(self, run_end: RunEnd, is_provisional: bool) -> None:
        """Merge this run's lines into the file. A later clean run prunes a provisional file."""
        file = self.file

        def create_draft() -> tuple[Draft, bool]:
            initial_lines, used_lines = file.load_initial_lines(), self.list_used_lines()
            drop_unused = self._may_drop_unused_lines(run_end)
            lines = merge_lines(initial_lines, used_lines, drop_unused)
            may_have_unused = is_provisional and not drop_unused and not self.keeps_unused_lines()
            has_unused_lines = may_have_unused and lines != merge_lines(initial_lines, used_lines, True)
            return file.create_draft(lines, self._merge_labels(drop_unused)), has_unused_lines

        with file.cache.transaction():
            self.is_dirty = False
            file.refresh()
            file.load_initial_lines()
            state = file.index, self.keeps_unused_lines()
        # Rendered outside the transaction, for which every new reply would wait: a long file takes seconds.
        draft, has_unused_lines = create_draft()
        with file.cache.transaction():
            file.reload_if_modified()
            if file.index is not state[0] or self.keeps_unused_lines() != state[1]:
                draft, has_unused_lines = create_draft()
            file.commit_draft(draft, "run", has_unused_lines, self.visits.observed if self.has_visits else {})

    def replace_lines(self, lines: list[Line], cause: str) -> None:
        """Make `lines` the file and its latest version. Call it inside a transaction."""
        self.file.commit_draft(
            self.file.create_draft(lines, self.initial_labels), cause, self.file.index.has_unused_lines
        )

    def _has_other_writer(self) -> bool:
        """Return whether another process has changed the file since this run first added a log."""
        return bool(self.logs) and self.file.load_count != self._load_count_at_join

    def _may_drop_unused_lines(self, run_end: RunEnd) -> bool:
        if self.file.cache.unwritable_reason:  # the takes of dropped lines would be stored nowhere
            return False
        return may_drop_unused_lines([*self.logs], run_end, self._has_other_writer())

    def _merge_labels(self, replace: bool) -> Labels:
        if not self.has_visits:
            return self.initial_labels
        self.visits.include_visits(self.file.sibling_visits)
        return self.visits.merge_labels(self.initial_labels, replace)
