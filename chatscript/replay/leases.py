"""Leases on cache keys, so that processes in one directory share a request.

A lease is a lock on one byte of an empty file, at an offset derived from the key. All the leases of a process
share one descriptor, and the operating system releases them when the process dies. Threads are not excluded
from each other: `SingleFlight` does that.
"""

import errno
import os
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from zlib import crc32

from chatscript.core.cancellation import sleep
from chatscript.core.forking import ForkSafeLock, call_after_fork
from chatscript.errors import ChatscriptWarning

WARNING_DELAY = 30.0  # seconds of waiting for a lease, after which the wait is reported
MAX_POLL_INTERVAL = 0.1

_lock = ForkSafeLock()

if sys.platform == "win32":
    import msvcrt

    _OPEN_FLAGS = os.O_RDWR | os.O_CREAT

    def _set_byte_lock(descriptor: int, offset: int, is_locked: bool) -> None:
        with _lock:  # threads share the file position
            os.lseek(descriptor, offset, os.SEEK_SET)
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK if is_locked else msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    _OPEN_FLAGS = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW

    def _set_byte_lock(descriptor: int, offset: int, is_locked: bool) -> None:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if is_locked else fcntl.LOCK_UN, 1, offset)


class _LeaseFile:
    """An open lease file. Closing any descriptor of it would release all of this process's leases."""

    def __init__(self, path: str) -> None:
        self.descriptor = os.open(path, _OPEN_FLAGS, 0o666)
        self.reference_count = 0


_open_files: dict[str, _LeaseFile] = {}  # by path
call_after_fork(_open_files.clear)


@contextmanager
def acquire_file_lease(directory: str, key: str) -> Iterator[None]:
    """Hold the lease on `key` in the cache `directory`. If the file cannot be locked, proceed without it."""
    offset = crc32(key.encode(errors="replace")) >> 1  # a collision only makes one request wait for another
    with ExitStack() as stack:
        with suppress(OSError):
            descriptor = stack.enter_context(_open_shared_descriptor(os.path.join(directory, "leases")))
            stack.callback(_unlock_byte, descriptor, offset)
            _wait_for_byte_lock(descriptor, offset, directory)
        yield


@contextmanager
def _open_shared_descriptor(path: str) -> Iterator[int]:
    """Yield this process's descriptor of `path`, which is closed when its last user exits."""
    with _lock:
        file = _open_files[path] = _open_files.get(path) or _LeaseFile(path)
        file.reference_count += 1
    try:
        yield file.descriptor
    finally:
        with _lock:
            file.reference_count -= 1
            if not file.reference_count and _open_files.get(path) is file:
                os.close(_open_files.pop(path).descriptor)


def _wait_for_byte_lock(descriptor: int, offset: int, directory: str) -> None:
    """Poll for the lock at `offset`, since a blocking call could not be cancelled."""
    warning_time, interval = time.monotonic() + WARNING_DELAY, 0.002
    while True:
        try:
            return _set_byte_lock(descriptor, offset, is_locked=True)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                raise
        if time.monotonic() >= warning_time:
            warning_time = float("inf")
            message = f"Waiting for another process that uses {directory} and is making the same request."
            warnings.warn(message, ChatscriptWarning, stacklevel=1)
        sleep(interval := min(interval * 1.5, MAX_POLL_INTERVAL))


def _unlock_byte(descriptor: int, offset: int) -> None:
    with suppress(OSError):  # the lock was never acquired
        _set_byte_lock(descriptor, offset, is_locked=False)
