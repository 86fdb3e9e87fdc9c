"""A run's spending and savings, and the limits `max_cost` and `max_requests`.

A process's limits cover it and its descendants. Each process has an `Account`, and with any limit set they
share their accounts through a `BudgetFile`. A request reserves its estimated cost, and settles it afterwards.
"""

import atexit
import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from chatscript.core.budget_account import (
    Account,
    Balance,
    CostEstimate,
    Limits,
    Reservation,
    compute_balance,
)
from chatscript.core.cancellation import raise_if_cancelled
from chatscript.core.config import RunConfig
from chatscript.core.credentials import is_local_model
from chatscript.core.forking import ForkSafeLock, register_resettable
from chatscript.core.messages import Take
from chatscript.core.tally import Tally
from chatscript.errors import BudgetExceeded, ChatscriptError, ConfigError

if TYPE_CHECKING:
    from chatscript.core.budget_file import BudgetFile

# Under `run --watch`, this variable names the socket on which the watcher approves paid requests.
# It is in the environment so that a script's child processes ask too.
WATCHER_SOCKET_VARIABLE = "CHATSCRIPT_WATCHER"
APPROVED, DENIED, SUPERSEDED = b"y", b"n", b"s"
LIMITS_VARIABLE = "CHATSCRIPT_BUDGET"  # holds the `Limits` that a child process inherits, as JSON
POLL_INTERVAL = 0.05  # seconds between checks for what other processes have settled


class Budget:
    """Counts a run's takes and requests, and refuses a request that would exceed its limits."""

    def __init__(self, config: RunConfig) -> None:
        self._config = config
        self.spent = Tally()
        self.saved = Tally()
        self.lock = ForkSafeLock()
        self.inherited_limits: Limits = {}
        self._published_limits: Limits = {}
        self._stop_error: ChatscriptError | None = None
        self._create_account()
        register_resettable(self)

    def _create_account(self) -> None:
        self.account = Account()
        self._id = ""
        self._file: BudgetFile | None = None
        self._unrecorded_cost = 0.0  # settled, and not yet passed to `record_take`
        self._admission_lock, self._settled = threading.Lock(), threading.Event()

    def reset_after_fork(self) -> None:
        self._create_account()
        if self._published_limits:
            self.inherit_limits(self._published_limits)

    @property
    def request_count(self) -> int:
        return self.account.request_count

    # Limits

    def get_limits(self) -> Limits:
        """Return the limits of this process and its ancestors, which is empty if none has any."""
        values = {name: self._config.get_limit(name) for name in ("max_cost", "max_requests")}
        own_limits = {name: value for name, value in values.items() if value is not None}
        if not own_limits and not self.inherited_limits:
            return {}
        self._id = self._id or _create_budget_id()
        return self.inherited_limits | {self._id: own_limits}

    def get_max_cost(self) -> float | None:
        """Return the lowest `max_cost` that covers this process."""
        costs = [limits["max_cost"] for limits in self.get_limits().values() if "max_cost" in limits]
        return min(costs, default=None)

    def inherit_limits(self, limits: Limits) -> None:
        """Count this process against `limits`, which are those of its parent."""
        self.inherited_limits = limits
        self.publish_limits()

    def publish_limits(self) -> None:
        """Make the current limits cover the child processes that start from now on."""
        with suppress(ConfigError):  # an invalid variable is reported at the first request
            self._published_limits = self.get_limits()
        if self._published_limits:
            os.environ[LIMITS_VARIABLE] = json.dumps(self._published_limits)
            atexit.unregister(self._remove_file)  # so that it is registered once
            atexit.register(self._remove_file)
        else:
            os.environ.pop(LIMITS_VARIABLE, None)

    # Stops

    @property
    def stop_error(self) -> ChatscriptError | None:
        """The first error that prevented a request here, or this budget's refusal in a child process."""
        if not self._stop_error and any(map(os.path.isdir, self._published_limits)):
            with suppress(ConfigError), self._open_accounts() as accounts:
                for account in accounts.values():
                    if reason := account.stop_reasons.get(self._id):
                        self.record_stop_error(_create_exceeded_error(reason))
        return self._stop_error

    def record_stop_error(self, error: ChatscriptError) -> ChatscriptError:
        """Record and return `error`, so that it decides the exit status even if the script catches it."""
        self._stop_error = self._stop_error or error
        return error

    # Requests

    def record_take(self, take: Take, replayed: bool) -> None:
        """Add `take` to the amount saved if it was `replayed`, and otherwise to the amount spent."""
        with self.lock:
            (self.saved if replayed else self.spent).add(take)
            if replayed or take.source != "model":
                return
            settled_cost = min(take.cost or 0, self._unrecorded_cost)
            self._unrecorded_cost -= settled_cost
            self.account.cost += (take.cost or 0) - settled_cost
            self.account.unknown_cost_count += take.cost is None
        if take.cost != settled_cost:
            self.save_account()

    def admit_request(
        self,
        model: str,
        has_price: Callable[[], bool],
        estimate_cost: Callable[[], CostEstimate] | None = None,
    ) -> Reservation:
        """Count one request to `model`. With `estimate_cost`, the caller must settle the reservation.

        Raise `BudgetExceeded` at a limit, and `ConfigError` if `max_cost` is set and the price is unknown.
        """
        if self.get_max_cost() is None:
            estimate_cost = None
        elif not has_price():
            raise ConfigError(
                f"max_cost cannot be enforced, because the price of {model!r} on this server is not known. "
                "Limit the run with --max-requests instead."
            )
        return self.reserve_request(estimate_cost() if estimate_cost else CostEstimate(model))

    def reserve_request(self, estimate: CostEstimate) -> Reservation:
        """Wait until the limits allow a request, then count it and reserve its `estimate`."""
        self.require_approval(estimate.model)
        with self.wait_for_balance() as balance:
            return self.account.open_reservation(estimate, balance.history)

    def settle_reservation(self, reservation: Reservation, cost: float | None, has_result: bool) -> None:
        """Replace `reservation` with the request's `cost`. If that is None, it counts in full."""
        if not reservation.dollars:
            return
        with self.lock:
            self.account.close_reservation(reservation, cost, has_result)
            if has_result:
                self._unrecorded_cost += cost or 0
        self.save_account()

    @contextmanager
    def wait_for_balance(self, is_required: bool = True) -> Iterator[Balance]:
        """Wait until open reservations leave a balance, and yield it with the accounts locked.

        If a limit has been reached, raise `BudgetExceeded`, or yield a zero balance unless `is_required`.
        """
        if not (limits := self.get_limits()):
            with self.lock:
                yield Balance({})
            return
        if limits != self._published_limits:
            self.publish_limits()
        while not self._admission_lock.acquire(timeout=0.25):  # only one thread polls the file
            raise_if_cancelled()
        try:
            while True:
                self._settled.clear()
                raise_if_cancelled()
                with self._open_accounts() as accounts:
                    balance = compute_balance(limits, accounts, self.inherited_limits)
                    if balance.stop_reasons and is_required:
                        self.account.stop_reasons |= balance.stop_reasons
                        break
                    if balance.stop_reasons or min(balance.requests, balance.dollars) > 0:
                        yield balance
                        return
                    self._forfeit_exited_accounts(accounts)
                self._settled.wait(POLL_INTERVAL)
        finally:
            self._admission_lock.release()
        raise self.record_stop_error(_create_exceeded_error(next(iter(balance.stop_reasons.values()))))

    # The shared file

    def save_account(self) -> None:
        """Share `account` with the other processes, and wake a waiting thread."""
        # A failure must not lose the reply that was paid for. The next request reports it.
        if self._published_limits:
            with suppress(ConfigError), self._open_accounts():
                pass
        self._settled.set()

    @contextmanager
    def _open_accounts(self) -> Iterator[dict[str, Account]]:
        from chatscript.core.budget_file import BudgetFile

        with self.lock:
            self.account.budget_ids = [*self.inherited_limits, self._id]
            self._file = self._file or BudgetFile(self.account.budget_ids[0], self._id)
            with self._file.open_accounts(self.account) as accounts:
                yield accounts

    def _forfeit_exited_accounts(self, accounts: dict[str, Account]) -> None:
        for account_id, account in accounts.items():
            is_open = account is not self.account and account.has_reservations()
            if is_open and self._file and self._file.has_exited(account_id):
                account.forfeit_reservations()

    def _remove_file(self) -> None:
        """At exit, delete the file if this is the outermost budget, and no process still uses it."""
        if not os.path.isdir(self._id):
            return
        from shutil import rmtree

        _ = self.stop_error  # exit handlers that run later need it
        with suppress(ConfigError), self._open_accounts() as accounts:
            if not self._file or not all(map(self._file.has_exited, accounts.keys() - {self._id})):
                return
            self._file.close()
        rmtree(self._id, ignore_errors=True)

    # Approval under `--watch`

    def needs_approval(self) -> bool:
        """Return whether a paid request needs the user's approval, as under `--watch` with no limit."""
        return WATCHER_SOCKET_VARIABLE in os.environ and not self.get_limits()

    def require_approval(self, model: str) -> None:
        """Raise `BudgetExceeded` if a request to `model` needs the watcher's approval and is denied it."""
        if not self.needs_approval() or is_local_model(model):
            return
        import socket

        with suppress(OSError), socket.socket(socket.AF_UNIX) as watcher:  # no answer counts as a refusal
            watcher.settimeout(None)
            watcher.connect(os.environ[WATCHER_SOCKET_VARIABLE])
            watcher.sendall(f"{model}\n".encode(errors="replace"))
            answer = watcher.recv(1)
            if answer == APPROVED:
                return
            if answer == SUPERSEDED:
                self.record_stop_error(
                    BudgetExceeded("A file was saved, so this run is dropped. Nothing was paid.")
                )
                raise SystemExit(3)  # this bypasses a script's `except Exception`
        raise self.record_stop_error(
            BudgetExceeded(
                "--watch pays only after a yes on the terminal. "
                "To let it pay unasked, set --max-cost or --max-requests."
            )
        )


def read_inherited_limits() -> Limits:
    """Return the limits that the parent process has published."""
    limits: Limits = json.loads(os.environ.get(LIMITS_VARIABLE) or "{}")
    return limits


def _create_budget_id() -> str:
    """Return a new path in the temporary directory. Importing `tempfile` would slow a replay."""
    candidates = (os.environ.get(name, "") for name in ("TMPDIR", "TEMP", "TMP"))
    directory = os.path.abspath(next(filter(os.path.isdir, candidates), "/tmp"))
    return os.path.join(directory, f"chatscript-budget-{os.urandom(12).hex()}")


def _create_exceeded_error(reason: str) -> BudgetExceeded:
    return BudgetExceeded(f"The next request was not made: {reason}. All is kept; run again to go on.")
