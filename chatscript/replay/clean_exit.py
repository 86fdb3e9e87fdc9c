"""Detects whether this process is a script that ran to its end, which may drop unused lines.

`chatscript run` reports the status. Under plain `python`, an exit handler learns neither of an exception nor
of `sys.exit(1)`, so the script's frame is retained, to inspect the instruction on which it stopped.
"""

import os
import sys
import threading
import time
from contextlib import suppress
from types import FrameType

from chatscript.core.child_processes import get_parent_process, has_started_children
from chatscript.core.run import get_run
from chatscript.errors import ConfigError
from chatscript.replay.cache import Cache

_SCRIPT_VARIABLE = "CHATSCRIPT_IN_SCRIPT"  # set for the subprocesses of a script
_WORKER_ROW = "worker"  # the time at which a worker process last began to use the directory
_START_TIME = time.time()
_IS_SUBPROCESS = _SCRIPT_VARIABLE in os.environ

if hasattr(sys.modules["__main__"], "__file__") and "pytest" not in sys.modules:
    os.environ[_SCRIPT_VARIABLE] = "1"


class ExitMonitor:
    """A component of the run that observes how the script ends."""

    def __init__(self) -> None:
        self._script_process_id = get_run().process_id
        self._script_frame: FrameType | None = None
        self._has_searched_stack = False
        self._has_seen_prompt = False  # `code.interact` removes `sys.ps1` before the exit handlers run
        self._reported_clean: bool | None = None
        self._announced_caches: set[Cache] = set()

    def report_status(self, is_clean: bool) -> None:
        """Declare this process to be the script, and say whether it has ended without an error."""
        self._script_process_id, self._reported_clean = os.getpid(), is_clean

    def capture_script_frame(self) -> None:
        """Keep the frame of the main script, while it is still running."""
        self._has_seen_prompt |= hasattr(sys, "ps1")
        if self._has_searched_stack:
            return
        self._has_searched_stack = True
        script_globals = vars(sys.modules["__main__"])
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
        # `__file__` is looked for now, because Python deletes it before the exit handlers run.
        while frame and "__file__" in script_globals:
            if frame.f_globals is script_globals and frame.f_code.co_name == "<module>":
                self._script_frame = frame
            frame = frame.f_back

    def is_child(self) -> bool:
        """Return whether this process came from `os.fork` or `multiprocessing`."""
        return os.getpid() != self._script_process_id or get_parent_process() is not None

    def is_worker(self) -> bool:
        """Return whether this process is a child or a subprocess of a script."""
        return _IS_SUBPROCESS or self.is_child()

    def announce_worker(self, cache: Cache) -> None:
        """Note once in `cache` that a worker uses its transcripts."""
        if cache not in self._announced_caches:
            self._announced_caches.add(cache)
            with suppress(ConfigError), cache.transaction():
                cache.set(_WORKER_ROW, time.time())

    def is_script(self) -> bool:
        """Return False in a notebook, a prompt, a test run or a child process, which use only some lines."""
        is_prompt = sys.flags.inspect or self._has_seen_prompt or hasattr(sys, "ps1")
        if self.is_worker() or is_prompt or "pytest" in sys.modules:
            return False
        return self._reported_clean is not None or self._script_frame is not None

    def has_ended_cleanly(self) -> bool:
        """Return whether the script reached its end, with no error and no stop by a budget."""
        if not self.is_script() or get_run().budget.stop_error:
            return False
        frame = self._script_frame
        if self._reported_clean is not None or frame is None:
            return bool(self._reported_clean)
        from opcode import opname

        return opname[frame.f_code.co_code[frame.f_lasti]] == "RETURN_VALUE"


def has_had_workers(cache: Cache) -> bool:
    """Return whether a worker may have used the transcripts of `cache` since this process started."""
    try:
        return has_started_children() or (cache.get(_WORKER_ROW) or 0) >= _START_TIME
    except ConfigError:
        return True


def get_exit_monitor() -> ExitMonitor:
    """Return the active run's `ExitMonitor`."""
    return get_run().get_component(ExitMonitor)
