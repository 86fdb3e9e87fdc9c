"""The takes of one transcript's keys. Each key has any number, and one of them is current."""

import threading
import warnings
from collections import defaultdict
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from chatscript.core.messages import Json, Take
from chatscript.core.run import get_run
from chatscript.errors import ChatscriptWarning, ConfigError
from chatscript.replay.cache import Cache

if TYPE_CHECKING:
    from chatscript.replay.deferred import DeferredRequest

TAKE_PREFIX = "take\n"
_MEDIA_LABEL_PREFIXES = ("calls/image/", "calls/speak/")  # not shared: their takes need the local media/


class Takes:
    """The takes of the transcript `label`. Row keys include it, so no transcript can alter another."""

    is_shared = False

    def __init__(self, cache: Cache, label: str) -> None:
        self._cache = cache
        self.prefix = f"{TAKE_PREFIX}{label}\n"
        self._label = label

    def get_deferred_request(self, key: str) -> DeferredRequest:
        """Return the row in which a deferred response to `key` is kept until it has become a take."""
        from chatscript.replay.deferred import DeferredRequest

        return DeferredRequest(self._cache, self._label, key)

    def export_rows(self, keys: Iterable[str]) -> dict[str, Json]:
        """Return the takes of `keys` as opaque, picklable data for `import_rows`."""
        return {key: row for key in keys if (row := self._cache.get(self.prefix + key))}

    def import_rows(self, rows: dict[str, Json]) -> None:
        """Store the result of `export_rows`."""
        with self._cache.transaction():
            for key, row in rows.items():
                self._cache.set(self.prefix + key, row)

    def get_local_current_take(self, key: str) -> Take | None:
        """Return the current take of `key` in the local cache."""
        row = self._cache.get(self.prefix + key)
        return Take.from_json(row["takes"][row["current"]]) if row else None

    def get_current_take(self, key: str) -> Take | None:
        """Return the current take of `key`. `SharedTakes` consults the shared cache first."""
        return self.get_local_current_take(key)

    def list_takes(self, key: str) -> tuple[list[Take], int]:
        """Return the takes of `key`, oldest first, and the index of the current one."""
        return self._load_local_takes(key)

    def _load_local_takes(self, key: str) -> tuple[list[Take], int]:
        row = self._cache.get(self.prefix + key) or {"takes": [], "current": 0}
        return [Take.from_json(take) for take in row["takes"]], row["current"]

    def get_takes_by_id(self, key: str) -> dict[str, Take]:
        """Return the local takes of `key` by id. Of several with one id, the current one is used."""
        takes, current_index = self._load_local_takes(key)
        return {take.id: take for take in reversed(takes[current_index:] + takes)}

    def add_take(self, key: str, take: Take, displace: bool) -> Take:
        """Store `take`, and return the current take of `key`: `take` if it is first or with `displace`."""
        try:
            with self._cache.transaction():
                self._cache.check_writable()  # it may have failed while this take was requested
                takes, current_index = self._load_local_takes(key)
                # A tool that runs every time would fill the cache with copies. A paid take is always added.
                if take.source == "model" or take not in takes:
                    takes.append(take)
                current_index = len(takes) - 1 - takes[::-1].index(take) if displace else current_index
                self._save_row(key, takes, current_index)
                self.get_deferred_request(key).discard_response()
        except ConfigError:
            # The caller puts the text in its error, but of several threads' errors only one is reported.
            if threading.current_thread() is not threading.main_thread():
                message = f"This answer for {self._label} could not be stored, so here it is:\n\n{take.text}"
                warnings.warn(message, ChatscriptWarning, stacklevel=1)
            raise
        return takes[current_index]

    def import_take(self, key: str, take: Take, displace: bool = True) -> None:
        """Store `take` unless its id is known. `displace` makes it current, even if it is known."""
        self.import_takes(key, [(take, displace)])

    def import_takes(self, key: str, candidates: list[tuple[Take, bool]]) -> None:
        """Import each pair of a take and its `displace` flag in `candidates`, and save the row once."""

        def compute_update() -> tuple[list[Take], int] | None:
            takes, current_index = self._load_local_takes(key)
            initial_state = len(takes), current_index
            indexes_by_id = {take.id: index for index, take in reversed(list(enumerate(takes)))}
            for take, displace in candidates:
                if indexes_by_id.setdefault(take.id, len(takes)) == len(takes):
                    takes.append(take)
                # A scripted take displaces only another scripted take.
                becomes_current = displace and (take.source != "scripted" or takes[current_index].scripted)
                if becomes_current and takes[current_index].id != take.id:
                    current_index = indexes_by_id[take.id]
            return None if initial_state == (len(takes), current_index) else (takes, current_index)

        if compute_update():  # usually there is none, so a replay takes no lock
            with self._cache.transaction():
                if update := compute_update():
                    self._save_row(key, *update)

    def set_current_take(self, key: str, takes: list[Take], current_index: int) -> None:
        """Store `takes` with the one at `current_index` as current. Call it inside a transaction."""
        self._save_row(key, takes, current_index)

    def check_shared_cache(self) -> None:
        """Raise if a new take could not be shared."""

    def acquire_lease(self, key: str) -> AbstractContextManager[None]:
        """Return a lock that makes other processes wait rather than request `key` too."""
        if not self._cache.path:
            return nullcontext()
        from chatscript.replay.leases import acquire_file_lease

        return acquire_file_lease(self._cache.path, self.prefix + key)

    def _save_row(self, key: str, takes: list[Take], current_index: int) -> None:
        self._cache.set(
            self.prefix + key, {"current": current_index, "takes": [take.to_json() for take in takes]}
        )


class KeyIndex:
    """The cache keys that have takes, by transcript label. Each call reads only the rows that are new."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._keys: defaultdict[str, set[str]] = defaultdict(set)

    def list_labels(self) -> list[str]:
        self._read_new_rows()
        return [*self._keys]

    def list_keys(self, label: str) -> list[str]:
        self._read_new_rows()
        return [*self._keys.get(label, ())]

    def _read_new_rows(self) -> None:
        for row_key in self._cache.iter_newest_keys(TAKE_PREFIX):
            label, _, key = row_key.removeprefix(TAKE_PREFIX).rpartition("\n")
            if key in self._keys[label]:
                return
            self._keys[label].add(key)


def open_takes(cache: Cache, label: str) -> Takes:
    """Return the takes of the transcript `label`, which are shared if the run has a shared cache."""
    if (url := get_run().config.shared_cache_url) and not label.startswith(_MEDIA_LABEL_PREFIXES):
        from chatscript.replay.shared_takes import SharedTakes

        return SharedTakes(cache, label, url)
    return Takes(cache, label)
