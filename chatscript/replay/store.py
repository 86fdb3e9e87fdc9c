"""A run's store: the directories that it has opened, their transcripts, and the writer that saves them."""

import os
from collections.abc import Callable
from typing import NoReturn

from chatscript.core.forking import ForkSafeLock, register_resettable
from chatscript.core.history import HistoryLog
from chatscript.core.messages import Entry
from chatscript.core.run import get_process_run, get_run
from chatscript.core.single_flight import SingleFlight
from chatscript.core.termination import register_cleanup
from chatscript.replay.cache import Cache
from chatscript.replay.paths import check_inside, compute_stem
from chatscript.replay.transcript.file import TranscriptFile
from chatscript.replay.transcript.transcript import Transcript
from chatscript.replay.transcript.writer import Writer


class Directory:
    """A `conversations/` directory: its cache, and the transcripts that are open, by stem."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.transcripts: dict[str, Transcript] = {}
        check_inside(root, os.path.join(root, ".cache", "cache.db"))
        self.cache = Cache(os.path.join(root, ".cache"), on_reopen=self._invalidate_files)

    def open_transcript(self, name: str, stem: str = "") -> Transcript:
        """Return the transcript of the conversation `name`, or the one at `stem`, in step with its file."""
        stem = stem or compute_stem(name)
        if not (transcript := self.transcripts.get(stem)):
            file = TranscriptFile(self.root, self.cache, name, stem)
            transcript = self.transcripts.setdefault(stem, Transcript(stem, file.takes, file))
        transcript.file.refresh()
        return transcript

    def _invalidate_files(self) -> None:
        for transcript in [*self.transcripts.values()]:
            transcript.file.invalidate()


class Store:
    """A component of the run that opens directories and transcripts on disk."""

    def __init__(self) -> None:
        self.directories: dict[str, Directory] = {}
        self.writer = Writer(self.list_transcripts)
        self.in_flight = SingleFlight()
        self.unsaved_media: dict[str, bytes] = {}  # by file name, where the mode or the disk allows no copy
        self.media_directories: set[str] = set()  # those in which this run has kept media files
        self._opening_lock = ForkSafeLock()
        register_resettable(self)

    def open_directory(self, root: str = "") -> Directory:
        """Return the directory at `root`, which defaults to the run's."""
        root = root or get_run().config.directory
        if root not in self.directories:
            with self._opening_lock:
                if root not in self.directories:
                    self.directories[root] = Directory(root)
        return self.directories[root]

    def open_transcript(self, name: str, stem: str = "", root: str = "") -> Transcript:
        """Return the transcript of `name` in the directory at `root`."""
        return self.open_directory(root).open_transcript(name, stem)

    def list_transcripts(self) -> list[Transcript]:
        """Return every open transcript."""
        directories = [*self.directories.values()]
        return [transcript for directory in directories for transcript in [*directory.transcripts.values()]]

    def record_entries(self, transcript: Transcript, log: HistoryLog, entries: list[Entry]) -> None:
        """Note that `entries` have joined `log`, and have `transcript` written if it lacks them."""
        transcript.add_log(log)
        self.writer.schedule_write(transcript, entries)

    def note_media_read(self, file_name: str) -> None:
        """Do nothing. A subclass overrides this to observe reads of files under `media/`."""

    def disconnect(self) -> None:
        """Close the connections to the caches. They open again when they are needed."""
        for directory in [*self.directories.values()]:
            directory.cache.close()

    def reset_after_fork(self) -> None:
        self.disconnect()  # SQLite's locks do not survive a fork
        self.directories.clear()
        self.writer = Writer(self.list_transcripts)


class DetachedStore(Store):
    """A store whose transcripts have no files: the lines that a run adds to them stay in memory.

    `load_transcript` supplies each transcript, given its name and stem. `on_disk_access` is called, and
    must raise, when anything needs the real directory.
    """

    def __init__(
        self, load_transcript: Callable[[str, str], Transcript], on_disk_access: Callable[[], NoReturn]
    ) -> None:
        super().__init__()
        self.transcripts: dict[str, Transcript] = {}
        self._load_transcript, self._on_disk_access = load_transcript, on_disk_access

    def open_directory(self, root: str = "") -> Directory:
        self._on_disk_access()

    def open_transcript(self, name: str, stem: str = "", root: str = "") -> Transcript:
        stem = stem or compute_stem(name)
        with self._opening_lock:
            if stem not in self.transcripts:
                self.transcripts[stem] = self._load_transcript(name, stem)
        return self.transcripts[stem]

    def record_entries(self, transcript: Transcript, log: HistoryLog, entries: list[Entry]) -> None:
        transcript.add_log(log)


def get_store() -> Store:
    """Return the active run's store."""
    return get_run().get_component(Store)


def open_directory() -> Directory:
    """Return the active run's directory."""
    return get_store().open_directory()


@register_cleanup
def _finish_writing() -> None:
    get_process_run().get_component(Store).writer.finish()
