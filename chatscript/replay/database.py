"""diskcache on two SQLite connections that all threads share: one reads, and one writes.

diskcache's own connections are per thread, and each costs two descriptors.
"""

import os
import sqlite3
import sys
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Self

import diskcache
from diskcache.core import DBNAME, MODE_RAW

from chatscript.errors import ChatscriptWarning

LOCK_WARNING_DELAY = 5.0  # seconds of waiting for another process's lock, after which the wait is reported
_BUSY_TIMEOUT = 0.25  # seconds for which SQLite waits for a lock, during which Ctrl-C has no effect
_SETTINGS = {
    "eviction_policy": "none",
    "cull_limit": 0,
    "sqlite_secure_delete": 1,
    "sqlite_mmap_size": 0,
    "sqlite_cache_size": 128,
}

# Each guards one kind of connection. A thread that needs both takes `write_lock` first. A fork waits for
# them too: a child must not inherit an open transaction.
write_lock, read_lock = threading.RLock(), threading.RLock()
if sys.platform != "win32":
    for lock in (read_lock, write_lock):  # `before` hooks run in reverse order
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


class TextDisk(diskcache.Disk):  # type: ignore[misc]
    """A diskcache serializer that stores text inside SQLite, for atomic writes, and rejects other rows."""

    def get(self, key: object, raw: bool) -> object:
        return key if raw else ""

    def store(self, value: str, read: bool, key: object = None) -> tuple[int, int, None, str]:
        return 0, MODE_RAW, None, value

    def fetch(self, mode: int, filename: object, value: object, read: bool) -> object:
        if mode != MODE_RAW or not isinstance(value, str):
            raise ValueError("it holds a row that chatscript did not write")
        return value

    def remove(self, file_path: str) -> None:
        """Do nothing: the cache has no side files, so a row that names one must not get it deleted."""


class _Rows(list[Any]):
    """A statement's result, fetched in full so that no cursor holds a snapshot of a shared connection."""

    def fetchall(self) -> Self:
        return self


class Database(diskcache.Cache):  # type: ignore[misc]
    """The database in the directory `path`. Opening one that is already set up takes no write lock."""

    def __init__(self, path: str) -> None:
        self._database_path = os.path.join(path, DBNAME)
        self._connections: dict[bool, sqlite3.Connection] = {}  # by whether it is the one that writes
        self._txn_id: int | None = None  # the thread that is in a transaction; diskcache sets it
        self._skips_writes = False
        if os.path.expandvars(path) != path:  # diskcache expands variables, but only once
            os.environ["CHATSCRIPT_CACHE_PATH"], path = path, "${CHATSCRIPT_CACHE_PATH}"
        try:
            # diskcache stores its settings again each time. The row "format" is added after the first time.
            with suppress(sqlite3.OperationalError):
                self._skips_writes = bool(self._execute("SELECT 1 FROM Cache WHERE key = 'format'"))
            super().__init__(path, disk=TextDisk, **_SETTINGS)
        except BaseException:
            self.disconnect()
            raise
        self._skips_writes = False

    @property
    def _sql(self) -> Callable[..., _Rows]:
        """The function through which diskcache runs every statement."""
        return self._execute

    def _execute(self, statement: str, parameters: Sequence[object] = ()) -> _Rows:
        """Run `statement`, and repeat it for as long as another process has locked the database."""
        if self._skips_writes and statement.startswith(("INSERT", "UPDATE")):
            return _Rows()
        is_writer = not statement.startswith("SELECT") or self._txn_id == threading.get_ident()
        warning_time = time.monotonic() + LOCK_WARNING_DELAY
        while True:
            try:
                with write_lock if is_writer else read_lock:
                    connection = self._connections.get(is_writer) or self._connect(is_writer)
                    return _Rows(connection.execute(statement, parameters).fetchall())
            except sqlite3.OperationalError as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
            if time.monotonic() >= warning_time:
                warning_time = float("inf")
                message = f"Waiting for another process to release its lock on {self._database_path}."
                warnings.warn(message, ChatscriptWarning, stacklevel=1)
            time.sleep(0.001)

    def _connect(self, is_writer: bool) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._database_path, timeout=_BUSY_TIMEOUT, isolation_level=None, check_same_thread=False
        )
        try:
            allow_quoted_strings(connection)
            if is_writer:
                connection.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
        except BaseException:
            connection.close()
            raise
        self._connections[is_writer] = connection
        return connection

    def disconnect(self) -> None:
        """Close both connections, which rolls back a transaction. Each opens again when it is needed."""
        with write_lock, read_lock:
            self._txn_id = None
            while self._connections:
                self._connections.popitem()[1].close()


def allow_quoted_strings(connection: sqlite3.Connection) -> None:
    """Accept the double-quoted strings in diskcache's triggers, which SQLite built with DQS=0 rejects."""
    connection.setconfig(sqlite3.SQLITE_DBCONFIG_DQS_DDL)
    connection.setconfig(sqlite3.SQLITE_DBCONFIG_DQS_DML)
