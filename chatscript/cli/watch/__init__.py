"""`run --watch`: a watcher that never runs the script itself, and forks once for each run.

The child has chatscript's imports and none of the script's, so a run starts at once, from a clean state.
"""

import os
import select
import shutil
import signal
import sys
import tempfile
import time
from contextlib import suppress

from chatscript.cli.terminal import Styler, format_count, shorten_path
from chatscript.cli.watch.files import POLL_INTERVAL, WatchedFiles
from chatscript.cli.watch.journal import Journal
from chatscript.cli.watch.payment_prompt import PaymentPrompt
from chatscript.core.configuration import set_flags
from chatscript.core.run import get_run
from chatscript.errors import ConfigError


def fork_on_each_save(script: str) -> None:
    """Return in a forked child for each run of `script`. The watcher exits only by raising, as on Ctrl-C."""
    if not hasattr(os, "fork"):
        raise ConfigError("--watch needs Linux or macOS. On Windows, run it under WSL.")
    watcher_pid, run_pid, directory = os.getpid(), 0, tempfile.mkdtemp(prefix="chatscript-")
    files = WatchedFiles([os.path.abspath(script), get_run().config.file_path])
    inherited_limits = get_run().budget.inherited_limits
    original_handlers = {
        n: signal.signal(n, lambda n, _: sys.exit(128 + n))
        for n in (signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(n) != signal.SIG_IGN
    }
    try:
        while True:
            files.begin_run()
            with (
                Journal(f"{directory}/journal") as journal,
                PaymentPrompt(f"{directory}/question") as payment_prompt,
            ):
                # Deferred, since an exception that a signal handler raises inside a fork hook is discarded.
                mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, *original_handlers})
                try:
                    run_pid = os.fork()
                finally:
                    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
                if not run_pid:
                    for signal_number, handler in original_handlers.items():
                        signal.signal(signal_number, handler)
                    get_run().budget.inherit_limits(inherited_limits)  # each run has a budget of its own
                    journal.start_recording()
                    return
                status = _supervise_run(run_pid, files, journal, payment_prompt)
            files.end_run(failed=status != 0)
            _drop_first_run_flags()
            if not files.find_changes():
                failure = f"Exit status {status}. " if status else ""
                _print_status(f"{failure}Watching {format_count(len(files), 'file')}. Ctrl-C ends.")
            _print_status(f"\n{', '.join(map(shorten_path, files.wait_for_save()))} changed")
    finally:
        if os.getpid() == watcher_pid:
            _terminate_run(run_pid)
            shutil.rmtree(directory, ignore_errors=True)


def _supervise_run(run_pid: int, files: WatchedFiles, journal: Journal, payment_prompt: PaymentPrompt) -> int:
    """Serve the run `run_pid` until it exits, and return its exit status. A save never aborts a request."""

    def apply_journal() -> None:
        for record in journal.read_new_records():
            files.record_access(*record)

    def is_superseded() -> bool:
        candidates = files.find_changes()
        apply_journal()  # the run itself may have just written one of them
        return bool(candidates.keys() & files.find_changes())

    while True:
        ready = select.select(payment_prompt.list_descriptors(), [], [], POLL_INTERVAL)[0]
        exited_pid, status = os.waitpid(run_pid, os.WNOHANG)
        apply_journal()
        if exited_pid:
            return os.waitstatus_to_exitcode(status)
        payment_prompt.handle_input(ready, is_superseded)


def _terminate_run(run_pid: int) -> None:
    """Wait for the run, which a terminal's Ctrl-C also reached; then send it SIGINT, and then SIGKILL."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    with suppress(ChildProcessError):  # the run has already exited
        for timeout, signal_number in ((1, signal.SIGINT), (3, signal.SIGKILL)):
            deadline = time.monotonic() + timeout
            while time.monotonic() < deadline:
                if os.waitpid(run_pid, os.WNOHANG)[0]:
                    return
                time.sleep(POLL_INTERVAL)
            os.kill(run_pid, signal_number)
        os.waitpid(run_pid, 0)


def _drop_first_run_flags() -> None:
    get_run().config.redo_targets.clear()
    set_flags({"mode": "online"} if get_run().mode.refreshes_all else {})


def _print_status(text: str) -> None:
    with suppress(OSError):
        print(Styler(sys.stderr)(text, "cyan"), file=sys.stderr, flush=True)
