"""JSON rows in Redis or Valkey, with atomic updates and leases. No message includes the URL's password."""

import json
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from chatscript.core.cancellation import sleep
from chatscript.core.extras import require_extra
from chatscript.core.forking import call_after_fork
from chatscript.core.messages import Json
from chatscript.errors import ConfigError
from chatscript.replay.cache import FORMAT

with require_extra("cluster", "CHATSCRIPT_CACHE"):
    import redis
    from redis.backoff import NoBackoff
    from redis.lock import Lock
    from redis.retry import Retry

PREFIX = "chatscript\n"
LEASE_DURATION = 15.0  # seconds until the lease of a dead worker expires
TIMEOUT = 10  # seconds
OUTAGE_BACKOFF = 5  # seconds after an outage in which lookups fail at once, so that each does not time out


class SharedCacheUnavailable(ConfigError):
    """The server is unreachable, full or read-only."""


class RedisStore:
    """A client of the shared cache at `url`."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            if "@" in parts.path + parts.query + parts.fragment:  # the rest of a password
                raise ValueError
            self.address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
            self._redis: Any = redis.Redis.from_url(
                url,
                socket_timeout=TIMEOUT,
                socket_connect_timeout=TIMEOUT,
                retry=Retry(NoBackoff(), 1),  # for a connection that was closed while idle
                max_connections=10_000,
            )
            self._redis.connection_pool.make_connection()  # this raises for an unknown option
        except ValueError, TypeError, redis.RedisError:
            raise ConfigError(
                "CHATSCRIPT_CACHE must be a URL like redis://:PASSWORD@host:6379/0, rediss://host or "
                "unix:///path/to/socket, with any password percent-encoded."
            ) from None
        self._password = self._redis.get_connection_kwargs().get("password")
        self._is_checked = False
        self._last_outage: tuple[float, str] | None = None  # its time and its error message
        self._leases: set[Lock] = set()
        self._renewal_lock = threading.Lock()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            reason = (str(error).replace(self._password, "***") if self._password else str(error)).rstrip(".")
            if isinstance(error, redis.AuthenticationError | redis.exceptions.NoPermissionError):
                raise ConfigError(
                    f"The shared cache at {self.address} denied access: {reason}. "
                    "Check the user and password in CHATSCRIPT_CACHE, and that user's permissions."
                ) from None
            message = (
                f"Cannot use the shared cache at {self.address}: {reason}. No further request is made, and "
                "every reply so far is stored locally. Restore the server, or unset CHATSCRIPT_CACHE."
            )
            self._last_outage = time.monotonic(), message
            raise SharedCacheUnavailable(message) from None

    def check_server(self) -> None:
        """Raise `ConfigError` unless the server accepts writes, never evicts, and has a known format."""
        with self._translate_errors():
            # Hosted servers disable CONFIG, but not INFO. A full or read-only server refuses the SET.
            pipeline = self._redis.pipeline(transaction=False).info("memory")
            memory_info, _, stored_format = (
                pipeline.set(PREFIX + "format", FORMAT, nx=True).get(PREFIX + "format").execute()
            )
        if (policy := memory_info.get("maxmemory_policy", "unknown")) != "noeviction":
            raise ConfigError(
                f"The shared cache at {self.address} may evict replies that were paid for: its "
                f"maxmemory-policy is {policy}. Set that to noeviction."
            )
        if int(stored_format) > FORMAT:
            raise ConfigError(
                f"{self.address} has format {int(stored_format)}, from a newer chatscript. Upgrade to use it."
            )
        self._is_checked, self._last_outage = True, None

    def get_row(self, key: str) -> Json | None:
        """Return the row `key`. Check the server on first use, and fail at once just after an outage."""
        if (outage := self._last_outage) and time.monotonic() < outage[0] + OUTAGE_BACKOFF:
            raise SharedCacheUnavailable(outage[1])
        if not self._is_checked:
            self.check_server()
        with self._translate_errors():
            return _decode_row(self._redis.get(PREFIX + key))

    def update_row(self, key: str, compute_row: Callable[[Json | None], Json]) -> Json:
        """Replace the row `key` with `compute_row(row)`, which is retried after a concurrent write."""

        def run_transaction(pipeline: Any) -> Json:
            row = compute_row(_decode_row(pipeline.get(PREFIX + key)))
            pipeline.multi()
            pipeline.set(PREFIX + key, json.dumps(row, separators=(",", ":")))
            return row

        with self._translate_errors():
            row: Json = self._redis.transaction(run_transaction, PREFIX + key, value_from_callable=True)
        return row

    def scan_rows(self, prefix: str) -> dict[str, Json]:
        """Return the rows whose keys start with `prefix`."""
        pattern = re.sub(r"[][*?\\]", r"\\\g<0>", PREFIX + prefix) + "*"
        rows, cursor = {}, None
        with self._translate_errors():
            while cursor != 0:
                cursor, keys = self._redis.scan(cursor or 0, pattern, 1000)
                for key, text in zip(keys, self._redis.mget(keys) if keys else (), strict=True):
                    if row := _decode_row(text):
                        rows[key.decode().removeprefix(PREFIX)] = row
        return rows

    def delete_rows(self, keys: list[str]) -> None:
        with self._translate_errors():
            self._redis.delete(*(PREFIX + key for key in keys))

    @contextmanager
    def acquire_lease(self, key: str) -> Iterator[None]:
        """Hold the lock on `key` across machines. It is renewed for as long as this process lives."""
        lock, delay = self._redis.lock(f"{PREFIX}lease\n{key}", LEASE_DURATION, thread_local=False), 0.02
        with self._translate_errors():
            while not lock.acquire(blocking=False):
                sleep(delay := min(delay * 1.5, 0.5))
        try:
            self._leases.add(lock)
            if self._renewal_lock.acquire(blocking=False):
                threading.Thread(target=self._renew_leases, name="chatscript-leases", daemon=True).start()
            yield
        finally:
            self._leases.discard(lock)
            with suppress(redis.RedisError):  # it expires by itself
                lock.release()

    def _renew_leases(self) -> None:
        while True:
            time.sleep(LEASE_DURATION / 5)
            for lock in self._leases.copy():
                with suppress(redis.RedisError):  # at worst a second worker sends the request too
                    lock.reacquire()


def _decode_row(text: bytes | None) -> Json | None:
    return json.loads(text) if text else None


get_redis_store = cache(RedisStore)
call_after_fork(get_redis_store.cache_clear)
