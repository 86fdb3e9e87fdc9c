"""Cleanup at exit, and on SIGTERM and SIGHUP, which by default end a process without its exit handlers.

A child process has no signal handlers until it calls `install_signal_handlers`. A handler written in Python
can miss a signal that arrives just before a blocking call, and `Pool.terminate` would then wait forever.
"""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # `signal` builds its enums at import, which would slow a replay

CLEANUP_TIMEOUT = 20  # seconds
_MAIN_THREAD_PAUSE = 1  # seconds
_SIGNALS = () if sys.platform == "win32" else (signal.SIGTERM, signal.SIGHUP)

_cleanups: list[Callable[[], None]] = []
_cleanup_finished_events: list[threading.Event] = []  # has one element once a signal has arrived
_forking_thread = threading.local()


def register_cleanup(cleanup: Callable[[], None]) -> Callable[[], None]:
    """Call `cleanup` at exit, and on SIGTERM or SIGHUP unless the program handles or ignores that signal."""
    atexit.register(cleanup)
    _cleanups.append(cleanup)
    if "--multiprocessing-fork" not in sys.orig_argv:  # which marks a spawned child
        install_signal_handlers()
    return cleanup


def install_signal_handlers() -> None:
    """Handle SIGTERM and SIGHUP where they have their default action. Only the main thread can do so."""
    for signal_number in _SIGNALS:
        if signal.getsignal(signal_number) == signal.SIG_DFL:
            with suppress(ValueError):
                signal.signal(signal_number, _handle_signal)


def block_if_terminating() -> None:
    """After a signal, block until the process ends, so that the calling thread starts no new work."""
    if _cleanup_finished_events:
        threading.Event().wait()


def _handle_signal(signal_number: int, _: object) -> None:
    """Start the cleanups. When they have finished, the signal is sent again, and ends the process."""
    if signal.getsignal(signal_number) is not _handle_signal:  # the program's own handler chains to this one
        return
    if not _cleanup_finished_events:
        _cleanup_finished_events.append(finished := threading.Event())
        # This thread may have been interrupted inside a transaction, which it must be allowed to complete.
        threading.Thread(target=_supervise_cleanups, args=[signal_number, finished], daemon=False).start()
        finished.wait(_MAIN_THREAD_PAUSE)
    if _cleanup_finished_events[0].is_set():
        signal.signal(signal_number, signal.SIG_DFL)
        signal.raise_signal(signal_number)
        os._exit(128 + signal_number)  # the default action does not apply to a container's process 1


def _supervise_cleanups(signal_number: int, finished: threading.Event) -> None:
    threads = [threading.Thread(target=cleanup, daemon=True) for cleanup in _cleanups]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(CLEANUP_TIMEOUT)
    finished.set()
    signal.pthread_kill(threading.main_thread().ident or 0, signal_number)
    threading.Event().wait(_MAIN_THREAD_PAUSE)
    os._exit(128 + signal_number)  # the main thread is in native code, and runs no handler


def _block_signals() -> None:
    """Defer the signals during a fork, since Python discards those that a new child has already caught."""
    _forking_thread.signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)


def _restore_signal_mask() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking_thread.signal_mask)


def _reset_after_fork() -> None:
    _cleanup_finished_events.clear()
    for signal_number in _SIGNALS:
        if signal.getsignal(signal_number) is _handle_signal:
            signal.signal(signal_number, signal.SIG_DFL)
    _restore_signal_mask()


if sys.platform != "win32":
    os.register_at_fork(
        before=_block_signals, after_in_parent=_restore_signal_mask, after_in_child=_reset_after_fork
    )
