"""The takes that an unfinished `--overwrite` has recorded, so that its next run does not request them again.

Each script and argument list has its own journal file, which is deleted when the script ends by itself. A
budget stop, Ctrl-C or a fatal signal leaves it.
"""

import atexit
import json
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

from chatscript.core import events
from chatscript.core.messages import Take
from chatscript.core.run import emit, get_process_run, get_run
from chatscript.core.text import compute_digest
from chatscript.replay.clean_exit import get_exit_monitor
from chatscript.replay.paths import check_inside


class OverwriteJournal:
    """A component of the run. It is inactive in a notebook, a test run or a worker, which is no script."""

    def __init__(self) -> None:
        self.is_interrupted = False  # set by a caller that handles KeyboardInterrupt
        self._process_id = os.getpid()
        self._references_by_path: dict[Path, set[str]] = {}  # from earlier runs; a script can change `dir`
        self._lock = threading.Lock()
        self._file_name = ""
        get_exit_monitor().capture_script_frame()
        is_script = get_exit_monitor().is_script() and get_run().config is get_process_run().config
        if is_script and threading.main_thread().is_alive():  # otherwise the exit handler might not run
            script_path = os.path.realpath(getattr(sys.modules["__main__"], "__file__", ""))
            command = json.dumps([script_path, *map(str, sys.argv[1:])])
            self._file_name = f"overwrite-{compute_digest(command.encode())}.log"
            atexit.register(self._delete_if_complete)

    def has_take(self, key: str, take: Take) -> bool:
        """Return whether an interrupted run recorded `take` for the cache key `key`."""
        return bool(self._file_name) and f"{key}/{take.id}" in self._references_by_path[self._load_file()]

    def add_take(self, key: str, take: Take) -> None:
        """Append `take`, which is stored already. If that fails, the next run requests it again."""
        if self._file_name:
            with suppress(OSError), self._load_file().open("a", encoding="ascii") as file:
                file.write(f"{key}/{take.id}\n")

    def _load_file(self) -> Path:
        """Read the journal of the run's directory, once, and return its path."""
        root = get_run().config.directory
        path = Path(root, ".cache", self._file_name)
        with self._lock:
            if path not in self._references_by_path:
                check_inside(root, str(path))
                self._references_by_path[path] = set()
                with suppress(OSError):
                    self._references_by_path[path].update(path.read_text("ascii", "replace").split())
                    emit(events.Notice(f"Resuming an interrupted --overwrite. To start again, delete {path}"))
        return path

    def _delete_if_complete(self) -> None:
        self._file_name = ""  # a later exit handler must not create the file again
        is_interrupted = self.is_interrupted or isinstance(getattr(sys, "last_exc", None), KeyboardInterrupt)
        if os.getpid() == self._process_id and not is_interrupted and not get_run().budget.stop_error:
            for path in self._references_by_path:
                with suppress(OSError):
                    path.unlink()
