"""The watched files, each with the state in which the run saw it. Any other state counts as a save.

The few files are polled by path. Polling handles a save in place, a save by renaming, a symbolic link, a file
that does not exist yet, and a network directory that sends no notifications.
"""

import os
import time

POLL_INTERVAL = 0.015  # seconds
FileState = str  # modification time, inode and size; empty if the file is missing


def read_file_state(path: str) -> FileState:
    try:
        status = os.stat(path)
    except OSError, ValueError:
        return ""
    return f"{status.st_mtime_ns} {status.st_ino} {status.st_size}"


class WatchedFiles:
    """Tells the user's saves from a run's own writes. `fixed_paths` are watched in every run."""

    def __init__(self, fixed_paths: list[str]) -> None:
        self._fixed_paths = fixed_paths
        self._states: dict[str, FileState] = {}
        self._previous_paths: list[str] = []
        self._written_paths: set[str] = set()  # the script writes to these itself
        self._replacing: dict[str, FileState] = {}  # the run is replacing these, which may take time or fail

    def __len__(self) -> int:
        return len(self._states)

    def begin_run(self) -> None:
        self._previous_paths = list(self._states)
        self._states = {path: read_file_state(path) for path in self._fixed_paths}

    def record_access(self, path: str, before: FileState, after: FileState | None) -> None:
        """Record that the run found `path` in state `before` and left it in `after` (None if unknown)."""
        if self._states.setdefault(path, before) == before:  # otherwise a save intervened, and must count
            if after is None:
                self._written_paths.add(path)
            else:
                self._replacing[path], self._states[path] = before, after

    def end_run(self, failed: bool) -> None:
        """Accept the run's own writes. If it `failed`, keep watching the files that it did not reach."""
        retained_paths = [path for path in self._previous_paths if failed and path not in self._states]
        self._states |= {path: read_file_state(path) for path in (*retained_paths, *self._written_paths)}
        self._states |= {
            path: before for path, before in self._replacing.items() if read_file_state(path) == before
        }
        self._written_paths, self._replacing = set(), {}

    def find_changes(self) -> dict[str, FileState]:
        """Return the current state of each file that something other than the run has changed."""
        current_states = {
            path: read_file_state(path) for path in self._states if path not in self._written_paths
        }
        return {
            path: state
            for path, state in current_states.items()
            if state not in (self._states[path], self._replacing.get(path))
        }

    def wait_for_save(self) -> list[str]:
        """Block until some files have changed and their states are stable, and return their paths."""
        previous_changes: dict[str, FileState] = {}
        while True:
            start = time.thread_time()
            changes = self.find_changes()
            if changes and changes == previous_changes:
                return list(changes)
            previous_changes = changes
            # An editor may move the old file away, or empty it, well before it writes the new one.
            is_mid_save = any(not state or state.endswith(" 0") for state in changes.values())
            time.sleep(max(0.25 if is_mid_save else POLL_INTERVAL, 5 * (time.thread_time() - start)))
