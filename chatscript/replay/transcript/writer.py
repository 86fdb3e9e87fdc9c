"""When transcripts are written: soon after a change, and at exit.

Write time is linear in transcript length, so the delay is proportional to the last write's duration. The
amortized cost per turn is then constant. Replies are safe in the cache meanwhile.
"""

import os
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from chatscript.core.messages import Entry
from chatscript.core.run import get_run
from chatscript.core.termination import install_signal_handlers
from chatscript.errors import ChatscriptWarning, ConfigError
from chatscript.replay.clean_exit import get_exit_monitor, has_had_workers
from chatscript.replay.transcript.merge import RunEnd
from chatscript.replay.transcript.transcript import Transcript

MIN_DELAY = 0.5  # seconds between a change and its write
DELAY_FACTOR = 20  # the delay, as a multiple of the duration of the last write
FAST_WRITE_DURATION = 0.005  # seconds; a child process makes such a write at once


class Writer:
    """Writes a store's transcripts from a background thread."""

    def __init__(self, list_transcripts: Callable[[], list[Transcript]]) -> None:
        self._list_transcripts = list_transcripts
        self._exit_monitor = get_exit_monitor()
        self._due_times: dict[Transcript, float] = {}
        self._durations: dict[Transcript, float] = {}
        self._lock = threading.RLock()
        self._is_started = self._is_finished = False

    def schedule_write(self, transcript: Transcript, entries: list[Entry]) -> None:
        """Have `transcript` written soon, unless its file already shows all of the new `entries`."""
        self._exit_monitor.capture_script_frame()
        if self._exit_monitor.is_worker() and get_run().mode.may_request:
            self._exit_monitor.announce_worker(transcript.file.cache)
        if not transcript.has_unsaved_entries(entries) or not get_run().mode.may_request:
            return
        transcript.is_dirty = True
        duration = self._durations.get(transcript, 0)
        # A pool may kill its worker, or the parent may read the file, as soon as a task returns.
        if self._is_finished or (duration < FAST_WRITE_DURATION and self._exit_monitor.is_child()):
            with self._lock:
                self.write_transcript(transcript)
            return
        self._due_times.setdefault(transcript, time.monotonic() + max(MIN_DELAY, DELAY_FACTOR * duration))
        if not self._is_started:
            self._is_started = True
            threading.Thread(target=self._run_write_loop, name="chatscript-writer", daemon=True).start()
            install_signal_handlers()
            if self._exit_monitor.is_child():
                self._finish_at_child_exit()

    def write_transcript(self, transcript: Transcript, run_end: RunEnd | None = None) -> None:
        """Write `transcript` now. A failure is a warning, since the replies are safe in the cache."""
        self._due_times.pop(transcript, None)
        start = time.thread_time()
        try:
            transcript.write(run_end or RunEnd(), is_provisional=self._exit_monitor.is_script())
        except (OSError, ConfigError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            message = f"{transcript.file.path} was not written, and the next run will try again: {reason}"
            warnings.warn(message, ChatscriptWarning, stacklevel=1)
        self._durations[transcript] = time.thread_time() - start

    def finish(self) -> None:
        """Write every transcript that needs it, now that the run has ended."""
        with self._lock:
            self._is_finished = True
            for transcript in [*self._durations] if self._exit_monitor.is_script() else ():
                with suppress(ConfigError):
                    transcript.mark_dirty_if_overwritten()
            if not (transcripts := self._list_transcripts()):
                return
            is_clean = self._exit_monitor.has_ended_cleanly() and get_run().mode.may_request
            caches = {transcript.file.cache for transcript in transcripts}
            run_end = RunEnd(is_clean, any(map(has_had_workers, caches)))
            for transcript in transcripts:
                if transcript.needs_write(run_end) and os.path.isdir(transcript.file.root):
                    self.write_transcript(transcript, run_end)

    def _run_write_loop(self) -> None:
        """Poll until `finish` is called, and write each transcript whose due time has passed."""
        while not self._is_finished:
            time.sleep(MIN_DELAY / 2)
            now = time.monotonic()
            for transcript in [t for t, due_time in self._due_times.copy().items() if due_time <= now]:
                with self._lock:
                    if not self._is_finished:
                        self.write_transcript(transcript)

    def _finish_at_child_exit(self) -> None:
        """Arrange for `finish` in a child, which may end through `os._exit` and so run no exit handlers."""
        original_exit, process_id = os._exit, os.getpid()

        def finish_and_exit(status: int) -> NoReturn:
            try:
                if os.getpid() == process_id and not self._is_finished:
                    self.finish()
            finally:
                original_exit(status)

        os._exit = finish_and_exit
