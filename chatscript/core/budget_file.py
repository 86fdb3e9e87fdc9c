"""The file through which the processes of a run share a budget. It holds the `Account` of each."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from chatscript.core.budget_account import Account
from chatscript.errors import ConfigError

LOCK_POLL_INTERVAL = 0.002  # seconds


class BudgetFile:
    """One process's access to the accounts in `directory`. Its threads must not use it concurrently."""

    def __init__(self, directory: str, account_id: str) -> None:
        self.directory, self._account_id = directory, account_id
        self._file_lock = self._create_lock("accounts")
        self._process_lock = self._create_lock(account_id)  # held for as long as this process lives

    @contextmanager
    def open_accounts(self, own_account: Account) -> Iterator[dict[str, Account]]:
        """Yield all accounts by id, with `own_account` among them, under a lock. Then save them."""
        try:
            with suppress(FileExistsError):
                os.mkdir(self.directory, 0o700)
            if not self._process_lock.is_locked:
                self._process_lock.acquire()
            with (
                self._file_lock.acquire(poll_interval=LOCK_POLL_INTERVAL),
                open(os.path.join(self.directory, "accounts.json"), "r+b", 0, opener=_open_or_create) as file,
            ):
                old_data = file.read()
                accounts = {key: Account(**fields) for key, fields in json.loads(old_data or "{}").items()}
                accounts[self._account_id] = own_account
                yield accounts
                # One write and no truncation, so that a killed process leaves valid JSON.
                file.seek(0)
                file.write(json.dumps(accounts, default=vars).encode().ljust(len(old_data)))
        except (OSError, json.JSONDecodeError) as error:
            raise ConfigError(
                f"The budget cannot be enforced, because {self.directory} is not usable: {error}. "
                "Set TMPDIR to a writable directory with free space."
            ) from None

    def has_exited(self, account_id: str) -> bool:
        """Return whether the process that owns `account_id` has exited."""
        with suppress(Timeout), self._create_lock(account_id).acquire(blocking=False):
            return True
        return False

    def close(self) -> None:
        self._process_lock.release()

    def _create_lock(self, name: str) -> FileLock:
        return FileLock(os.path.join(self.directory, f"{os.path.basename(name)}.lock"), thread_local=False)


def _open_or_create(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o600)
