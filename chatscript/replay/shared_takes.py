"""Takes that are shared between machines.

The local cache keeps a copy of each row that this directory uses, and is written first. So a transcript
replays even if the server is lost, and takes that the server lacks are uploaded at the next lookup.

A shared row has a timestamp for the choice of its current take, and the local row records the last one that
it saw. A directory follows only later choices. So an old clone neither loses its takes nor forces them on
others, and a choice that the server lost in a restart is restored by any directory that followed it.
"""

import os
import time
import warnings
from collections import Counter
from contextlib import AbstractContextManager
from functools import partial
from typing import Literal

from chatscript.core.messages import Json, Take
from chatscript.core.run import get_run
from chatscript.errors import ChatscriptWarning, ConfigError
from chatscript.replay.cache import Cache
from chatscript.replay.redis_store import SharedCacheUnavailable, get_redis_store
from chatscript.replay.takes import Takes

Precedence = Literal["local", "shared", "latest"]  # which row's current take prevails


class SharedTakes(Takes):
    """Takes that are synchronized with the shared cache at `url`."""

    is_shared = True

    def __init__(self, cache: Cache, label: str, url: str) -> None:
        super().__init__(cache, label)
        self._store = get_redis_store(url)

    def get_current_take(self, key: str) -> Take | None:
        self._sync_before_read(key)
        return self.get_local_current_take(key)

    def list_takes(self, key: str) -> tuple[list[Take], int]:
        self._sync_before_read(key)
        return super().list_takes(key)

    def add_take(self, key: str, take: Take, displace: bool) -> Take:
        super().add_take(key, take, displace)
        self._try_sync(key, "local" if displace else "shared")
        return self.get_local_current_take(key) or take

    def set_current_take(self, key: str, takes: list[Take], current: int) -> None:
        self.check_shared_cache()
        with self._cache.transaction():
            super().set_current_take(key, takes, current)
            self._sync_row(key, "local")

    def check_shared_cache(self) -> None:
        self._store.check_server()

    def acquire_lease(self, key: str) -> AbstractContextManager[None]:
        return self._store.acquire_lease(self.prefix + key)

    def _sync_before_read(self, key: str) -> None:
        if get_run().mode.may_request or not self.get_local_current_take(key):
            self._try_sync(key, "latest")

    def _try_sync(self, key: str, precedence: Precedence) -> None:
        """Synchronize `key`, or warn if the server is unavailable. `check_shared_cache` stops requests."""
        try:
            self._sync_row(key, precedence)
        except SharedCacheUnavailable as error:
            warnings.warn(str(error), ChatscriptWarning, stacklevel=1)

    def _sync_row(self, key: str, precedence: Precedence) -> None:
        """Upload the takes of `key` that the server lacks, and update the local row from the shared one."""
        key = self.prefix + key
        while True:
            local_row, shared_row = self._cache.get(key), self._store.get_row(key)
            if shared_row and not _is_valid_row(shared_row):
                raise ConfigError(f"{self._store.address} holds a damaged row, {key!r}. Delete it there.")
            if local_row and (
                precedence == "local"
                or _list_unshared_takes(local_row, shared_row)
                or _has_lost_choice(local_row, shared_row)
            ):
                shared_row = self._store.update_row(
                    key, partial(_merge_into_shared_row, local_row, precedence)
                )
            new_local_row = _create_local_row(local_row, shared_row, precedence) if shared_row else local_row
            if new_local_row == local_row:
                return
            with self._cache.transaction():
                if self._cache.get(key) == local_row:  # otherwise it changed during the round trip
                    self._cache.set(key, new_local_row)
                    return


def _is_valid_row(row: Json) -> bool:
    try:
        takes = [Take(**data) for data in row["takes"]]
        return row["current"] in range(len(takes)) and all(take.id == take.with_id().id for take in takes)
    except LookupError, TypeError:
        return False


def _list_unshared_takes(local_row: Json, shared_row: Json | None) -> list[Json]:
    """Return the takes of `local_row` that `shared_row` lacks. One that was paid for twice counts twice."""
    shared_counts = Counter(take["id"] for take in (shared_row["takes"] if shared_row else ()))
    unshared_takes = []
    for take in local_row["takes"]:
        shared_counts[take["id"]] -= 1
        if shared_counts[take["id"]] < 0:
            unshared_takes.append(take)
    return unshared_takes


def _merge_into_shared_row(local_row: Json, precedence: Precedence, shared_row: Json | None) -> Json:
    """Return `shared_row` with the takes of `local_row` added."""
    if not shared_row:  # the random id distinguishes it from a row of another server, or from before a flush
        return {
            "takes": local_row["takes"],
            "current": local_row["current"],
            "choice": [os.urandom(8).hex(), 0],
        }
    row = {**shared_row, "takes": shared_row["takes"] + _list_unshared_takes(local_row, shared_row)}
    if precedence == "local":
        row["current"] = _find_current_index(local_row, row)
        # A counter would repeat after a restart. This increases even if the local clock is behind.
        row["choice"] = [row["choice"][0], max(row["choice"][1] + 1, time.time_ns() // 1000)]
    elif _has_lost_choice(local_row, shared_row):
        row["current"], row["choice"] = _find_current_index(local_row, row), local_row["choice"]
    return row


def _has_lost_choice(local_row: Json, shared_row: Json | None) -> bool:
    """Return whether the current take of `local_row` is a shared choice that `shared_row` predates."""
    if not shared_row or "choice" not in local_row or local_row.get("diverged"):
        return False
    (local_id, local_time), (shared_id, shared_time) = local_row["choice"], shared_row["choice"]
    return bool(local_id == shared_id and local_time > shared_time)


def _create_local_row(local_row: Json | None, shared_row: Json, precedence: Precedence) -> Json:
    """Return `shared_row` as the local cache stores it, with the current take that `precedence` selects."""
    if not local_row or precedence != "latest":
        return shared_row
    last_seen_choice, choice = local_row.get("choice", [None]), shared_row["choice"]
    # A model's take supersedes a scripted one.
    is_scripted = _get_current_take(local_row).get("source") == "scripted"
    is_superseded = is_scripted and "source" not in _get_current_take(shared_row)
    is_same_row = last_seen_choice[0] == choice[0]
    if is_superseded or (is_same_row and last_seen_choice < choice):
        return shared_row
    row = {**shared_row, "current": _find_current_index(local_row, shared_row)}
    if row["current"] != shared_row["current"]:
        row |= {"diverged": True, "choice": last_seen_choice if is_same_row else choice}
    return row


def _get_current_take(row: Json) -> Json:
    take: Json = row["takes"][row["current"]]
    return take


def _find_current_index(local_row: Json, row: Json) -> int:
    """Return the index in `row` of the current take of `local_row`."""
    indexes = [i for i, take in enumerate(row["takes"]) if take["id"] == _get_current_take(local_row)["id"]]
    return int(local_row["current"]) if local_row["current"] in indexes else indexes[-1]
