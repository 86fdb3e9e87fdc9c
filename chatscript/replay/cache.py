"""A JSON key-value store on diskcache, configured so that nothing is ever evicted or unpickled."""

import json
import os
import sqlite3
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain
from typing import Any
from zlib import crc32

from diskcache.core import DBNAME

from chatscript.errors import ChatscriptWarning, ConfigError
from chatscript.replay.database import Database, allow_quoted_strings, read_lock, write_lock
from chatscript.replay.paths import write_atomically

FORMAT = 1
DAMAGED = "it was damaged; run again"
_decode_json = json.JSONDecoder().raw_decode  # json.loads would spend as long again looking for white space

# These codes mean that the file is corrupt. SQLite's other errors concern the disk or a lock.
_DAMAGE_CODES = sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CONSTRAINT


def _compute_checksum(key: str, text: str) -> int:
    """Return a row's CRC. Damaged JSON often parses, and a damaged index may lead to another key's row."""
    return crc32(f"{key}\n{text}".encode())


def _ensure_gitignore(directory: str) -> None:
    """Create `.gitignore` in `directory`, or replace an empty one, which a write to a full disk leaves."""
    path = os.path.join(directory, ".gitignore")
    with suppress(FileNotFoundError):
        if os.lstat(path).st_size:
            return
    write_atomically(path, b"*\n")


class Cache:
    """The rows in the directory `path`, or in memory if `path` is empty.

    If the directory cannot be written, new rows are held in memory and `unwritable` says why.
    """

    def __init__(self, path: str = "", on_reopen: Callable[[], None] | None = None) -> None:
        self._on_reopen = on_reopen
        self._disk: Any = None
        self.path = path
        self._database_path = os.path.join(path, DBNAME)
        self.unwritable_reason = ""
        self._memory: dict[str, str] = {}
        self._in_transaction = False
        if path:
            self._connect()

    def _connect(self) -> None:
        """Open the database. A corrupt one is renamed, and a new one is created."""
        self._disk = None
        for _ in range(2):
            self._inode = self._read_inode()
            try:
                self._open_database()
            # diskcache trusts its settings table, so corruption there raises many exception types.
            except (OSError, sqlite3.Error, ValueError, TypeError, LookupError, AttributeError) as error:
                if damage_message := self._disable_writes(error):
                    warnings.warn(damage_message, ChatscriptWarning, stacklevel=1)
                    continue
            else:
                self.unwritable_reason, self._inode = "", self._read_inode()
            return

    def _read_inode(self) -> int | None:
        with suppress(OSError):
            return os.stat(self._database_path).st_ino
        return None

    def _open_database(self) -> None:
        # SQLite may take half a minute to report a read-only file.
        if self._inode and not os.access(self._database_path, os.W_OK):
            raise OSError("it is read-only")
        os.makedirs(self.path, exist_ok=True)
        _ensure_gitignore(self.path)
        with write_lock:
            disk = Database(self.path)
            if (stored_format := disk.get("format")) is None:
                disk.add("format", str(FORMAT), retry=True)
            elif int(stored_format) > FORMAT:
                raise ConfigError(
                    f"{self.path} has format {stored_format}, from a newer chatscript. Upgrade to use it."
                )
        self._disk = disk

    def reopen_if_deleted(self) -> None:
        """Reconnect if the database file was deleted, as by `git clean`, since writes to it are lost."""
        if self._is_deleted():
            with write_lock, read_lock:
                if self._is_deleted():  # unless another thread has reconnected
                    self.close()
                    self._connect()
                    if self._on_reopen:
                        self._on_reopen()

    def _is_deleted(self) -> bool:
        return bool(self.path) and not self.unwritable_reason and self._read_inode() != self._inode

    def _disable_writes(self, error: BaseException) -> str:
        """Stop writing after `error`. If the database is corrupt, rename it and return a message."""
        # On a full disk SQLite has already rolled back, and diskcache's attempt hides the real error.
        if str(error).startswith("cannot rollback"):
            error = error.__context__ or error
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
        if isinstance(error, OSError) or code not in _DAMAGE_CODES:
            self.unwritable_reason = getattr(error, "strerror", None) or str(error)
            return ""
        self._disk, self.unwritable_reason = None, DAMAGED
        backup_path = os.path.join(self.path, f"damaged-{time.time_ns()}.db")
        for suffix in ("-wal", "-shm", ""):
            with suppress(OSError):
                if self._read_inode() == self._inode:  # otherwise another process has created a new one
                    os.replace(self._database_path + suffix, backup_path + suffix)
        return (
            f"The cache is damaged ({str(error)[:60]!r}). It is kept as {self.path}{os.sep}damaged-*.db, "
            "and the transcripts refill a new one."
        )

    def _convert_error(self, error: Exception) -> ConfigError:
        """Disable writes after `error`, and return the exception to raise in its place."""
        if not self.unwritable_reason and (damage_message := self._disable_writes(error)):
            return ConfigError(f"{damage_message} Run again; in a notebook, restart it first.")
        return self._create_unwritable_error()

    def _create_unwritable_error(self) -> ConfigError:
        advice = "" if self.unwritable_reason == DAMAGED else " Make it writable, or free disk space."
        return ConfigError(f"Cannot change {self.path} ({self.unwritable_reason}).{advice}")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise self._convert_error(error) from None

    def get(self, key: str) -> Any:
        """Return the value of the row `key`, or None. Raise `ConfigError` if the row is corrupt."""
        try:
            text = self._memory.get(key)
            if text is None:
                with read_lock:  # another thread may be replacing `_disk`
                    text, tag = (None, None) if (disk := self._disk) is None else disk.get(key, tag=True)
                if text is not None and tag != _compute_checksum(key, text):
                    raise ValueError("a row is not as it was written")
            return text and _decode_json(text)[0]
        except (sqlite3.DatabaseError, ValueError) as error:
            raise self._convert_error(error) from None

    def __contains__(self, key: str) -> bool:
        with self._translate_errors(), read_lock:
            return key in self._memory or (self._disk is not None and key in self._disk)

    def set(self, key: str, value: object) -> None:
        """Store `value` as the row `key`. Call it inside a `transaction`."""
        text = json.dumps(value, separators=(",", ":"))
        if self.unwritable_reason or not self.path:
            self._memory[key] = text
        else:
            with write_lock:
                self._disk.set(key, text, tag=_compute_checksum(key, text), retry=True)

    def delete(self, key: str) -> None:
        self.check_writable()
        with write_lock:
            self._disk.delete(key, retry=True)

    def keys(self, prefix: str) -> list[str]:
        """Return the sorted row keys that start with `prefix`. It scans every key, so avoid it in loops."""
        return sorted({*self.iter_newest_keys(prefix)})

    def iter_newest_keys(self, prefix: str) -> Iterator[str]:
        """Yield the row keys that start with `prefix`, newest first, reading them lazily."""
        with self._translate_errors():
            for key in chain([*self._memory][::-1], () if self._disk is None else reversed(self._disk)):
                if isinstance(key, str) and key.startswith(prefix):
                    yield key

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make the block's writes atomic, and exclusive across threads and processes."""
        with write_lock:
            if not self._in_transaction:
                self.reopen_if_deleted()
            if self.unwritable_reason or not self.path:
                yield
                return
            is_nested = self._in_transaction
            try:
                self._in_transaction = True
                with self._translate_errors(), self._disk.transact(retry=True):
                    yield
            except KeyboardInterrupt, SystemExit:
                # If it is interrupted while it waits for the lock, diskcache keeps the lock and deadlocks.
                if not is_nested:
                    self.close()
                raise
            finally:
                self._in_transaction = is_nested

    def _connect_directly(self) -> closing[sqlite3.Connection]:
        connection = sqlite3.connect(self._database_path, timeout=10)
        allow_quoted_strings(connection)
        return closing(connection)

    def check_integrity(self) -> None:
        """Raise `ConfigError` if SQLite's integrity check fails. It reads the whole file."""
        if not self.unwritable_reason:
            with self._translate_errors(), write_lock, self._connect_directly() as database:
                if (check_result := database.execute("PRAGMA integrity_check").fetchone()[0]) != "ok":
                    raise sqlite3.DatabaseError(check_result)

    def check_writable(self) -> None:
        if self.unwritable_reason:
            raise self._create_unwritable_error()

    def compact(self) -> None:
        """Erase the remains of deleted rows from the database and from its write-ahead log."""
        self.check_writable()
        try:
            with write_lock, self._connect_directly() as database:
                database.execute("VACUUM")
                if database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                    raise sqlite3.OperationalError("another process is reading it")
        except sqlite3.DatabaseError as error:
            raise ConfigError(
                f"Removed text may linger in {self.path}: {error}. `chatscript cache prune` clears it."
            ) from None

    def close(self) -> None:
        """Close the connections. They open again when they are needed."""
        if self._disk is not None:
            self._disk.disconnect()
