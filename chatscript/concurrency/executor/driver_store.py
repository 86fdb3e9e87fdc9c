"""The driver's directory: the recordings that it sends with an item, and the reports that it stores."""

import os
import threading
from collections.abc import Iterable
from pathlib import Path

from chatscript.concurrency.executor.report import (
    RecordingBundle,
    Report,
    Step,
    TranscriptSnapshot,
    compute_tag,
)
from chatscript.concurrency.restart import EarlierResults
from chatscript.core.item_scope import ItemScope, current_item
from chatscript.core.run import emit, get_run
from chatscript.errors import ConfigError
from chatscript.replay import listing, media
from chatscript.replay.operation import Policy
from chatscript.replay.paths import check_inside, write_atomically
from chatscript.replay.redo import RedoProgress
from chatscript.replay.store import get_store, open_directory
from chatscript.replay.takes import KeyIndex
from chatscript.replay.transcript.index import get_transcript_label
from chatscript.replay.transcript.transcript import Transcript

MAX_UNSHARED_TAGS = 1000  # beyond this many transcripts, only those that items have in common are announced


class DriverStore:
    """The driver's side of one `parallel` call. `directory` is None in live mode."""

    def __init__(self) -> None:
        self._run, self._store = get_run(), get_store()
        self.root, self._mode = self._run.config.directory, self._run.mode
        self.directory = open_directory() if self._mode.may_read else None
        self._key_index = self.directory and KeyIndex(self.directory.cache)
        self._tags: bytes | None = None
        self._first_items: dict[str, int] = {}  # by stem: the first item that used the transcript on a worker
        self._lock = threading.Lock()

    def create_bundle(self, names: dict[str, str], media_files: set[str]) -> RecordingBundle:
        """Return the transcripts in `names`, which maps stems to names, and the content of `media_files`."""
        bundle = RecordingBundle({}, {}, self._get_tags())
        for stem, name in names.items():
            transcript = self._open_transcript(name, stem)
            with self._lock:
                keys = self._key_index.list_keys(get_transcript_label(stem)) if self._key_index else []
            bundle.transcripts[stem] = TranscriptSnapshot(
                transcript.takes.export_rows(keys),
                transcript.refreshed_keys.copy(),
                dict(transcript.initial_labels),
                transcript.visits.first_visitors.copy(),
            )
        for file_name in media_files:
            path = Path(media.find_media_path(file_name))
            bundle.media[file_name] = path.read_bytes() if path.is_file() else None
        return bundle

    def store_report(self, report: Report, item_index: int, earlier_results: EarlierResults) -> bool:
        """Store a worker's takes and files, and add the new takes to `earlier_results`.

        Return False if another item stored a different reply for a cache key that this one used. The caller
        must then run the item again.
        """
        for relative_path, data in report.files.items():
            check_inside(self.root, path := os.path.join(self.root, relative_path))
            try:
                write_atomically(path, data)
            except OSError as error:
                raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None
        is_consistent = True
        for step in report.steps:
            stem = step.operation_id[0]
            if stem and not self._store_step(self._open_transcript(report.names[stem], stem), step):
                is_consistent = False
            elif not step.replayed:
                earlier_results.setdefault(step.operation_id, []).append((step.take, False))
        self._run.get_component(RedoProgress).reached.update(report.reached_redo_targets)
        self._add_tags(report.names, item_index)
        return is_consistent

    def merge_report(self, report: Report, scope: ItemScope) -> None:
        """Make an item's last report part of this run: its lines, its savings and its events."""
        for stem, usage in report.usage.items():
            transcript = self._open_transcript(report.names[stem], stem)
            if usage.visits:
                transcript.visits.include_visits(usage.visits)
                transcript.visits.bound_keys |= usage.bound_keys
            for log, order in usage.logs:
                log.is_collected = True
                transcript.add_log(log, order)
                entries = [entry for line in (*log.abandoned_lines, log.entries) for entry in line]
                for entry in entries:
                    if entry.take and entry.take.scripted and not entry.origin:
                        transcript.takes.import_take(entry.key, entry.take)
                self._store.record_entries(transcript, log, entries)
        for take in report.saved:
            self._run.budget.record_take(take, replayed=True)
        with current_item.set(scope):
            for event in report.events:
                emit(event)

    def _open_transcript(self, name: str, stem: str) -> Transcript:
        return self._store.open_transcript(name, stem, self.root)

    def _get_tags(self) -> bytes:
        """Return the tags of every transcript and media file, by which a worker knows to ask for one."""
        with self._lock:
            if self._tags is None:
                names: set[str] = set()
                if self._key_index:
                    names = set(self._key_index.list_labels())
                    names |= {
                        get_transcript_label(stem)
                        for stem, _ in listing.iter_transcript_files(
                            self.root, listing.NON_TRANSCRIPT_DIRECTORIES
                        )
                    }
                    names |= {path.name for path in Path(self.root, "media").glob("*")}
                self._tags = b"".join(map(compute_tag, names))
            return self._tags

    def _add_tags(self, stems: Iterable[str], item_index: int) -> None:
        """Announce new transcripts. Tags are sent with every task, so their number is limited."""
        with self._lock:
            for stem in stems:
                is_shared = self._first_items.setdefault(stem, item_index) != item_index
                tags, tag = self._tags or b"", compute_tag(get_transcript_label(stem))
                if (is_shared or len(self._first_items) < MAX_UNSHARED_TAGS) and tag not in tags:
                    self._tags = tags + tag

    def _store_step(self, transcript: Transcript, step: Step) -> bool:
        """Store the take of `step`, and return whether it is the one that this item may continue from."""
        (_, key, visit_label), take, takes = step.operation_id, step.take, transcript.takes
        if visit_label:  # each item keeps the result that its own tool gave
            takes.import_take(key, take, displace=transcript.visits.claim_first(key, visit_label))
            return True
        with transcript.file.cache.transaction():
            current = takes.get_local_current_take(key)
            is_unchanged = not current or bool(step.previous_take and current.id == step.previous_take.id)
            displace = step.policy is Policy.ALWAYS_EXECUTE or is_unchanged
            if step.replayed or takes.is_shared:  # the worker has stored it, and this is the local copy
                takes.import_take(key, take, displace)
            else:
                takes.add_take(key, take, displace)
        if takes.is_shared:
            takes.get_current_take(key)  # from here on, the copy follows other machines' choices
        if not step.replayed and (step.policy is Policy.REFRESH or self._mode.refreshes_all):
            transcript.refreshed_keys.add(key)
        return displace or take.scripted or bool(current and current.id == take.id)
