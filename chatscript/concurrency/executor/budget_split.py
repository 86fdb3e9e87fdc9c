"""Dividing the run's budget and rate limits among the tasks that are on workers."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import ceil, inf
from queue import SimpleQueue

from chatscript.concurrency.executor.report import Report
from chatscript.core.budget_account import Account, CostEstimate, CostHistory, Reservation, merge_histories
from chatscript.core.cancellation import sleep
from chatscript.core.run import get_run


@dataclass
class BudgetGrant:
    """The limits of one task. An item that needs more is suspended, and resubmitted with a new grant."""

    requests: float
    dollars: float
    history: CostHistory
    id: str = field(default_factory=lambda: os.urandom(8).hex())
    is_open: bool = True  # it is reserved in the run's budget
    rate_delay: float = 0  # seconds for which the next task in this slot must wait

    @property
    def is_limited(self) -> bool:
        return min(self.requests, self.dollars) < inf

    def reserve_request(self, account: Account, estimate: CostEstimate) -> Reservation | None:
        """Reserve `estimate` in the task's `account`, or return None if the grant does not cover it."""
        history = merge_histories([self.history, account.history])
        free_dollars = self.dollars - account.cost - sum(account.reservations)
        has_dollars = self.dollars == inf or (
            free_dollars >= estimate.compute_reservation(history) and not account.unknown_cost_count
        )
        if has_dollars and account.request_count < self.requests:
            return account.open_reservation(estimate, history)
        return None


class BudgetSplitter:
    """Lets at most `slot_count` tasks run at once, each with a share of the budget and rate limits."""

    def __init__(self, slot_count: int) -> None:
        self._slot_count = slot_count
        self._budget = get_run().budget
        self._needs_approval = self._budget.needs_approval()
        self.has_limited_grants = False
        self._slot_ready_times: SimpleQueue[float] = SimpleQueue()
        interval = 60 / (get_run().config.get_limit("rpm") or inf)
        for slot in range(slot_count):
            self._slot_ready_times.put(time.monotonic() + slot * interval)

    def get_rate_share(self, name: str) -> float | None:
        return (limit := get_run().config.get_limit(name)) and limit / self._slot_count

    @contextmanager
    def acquire_grant(self, blocked_request: CostEstimate | None) -> Iterator[BudgetGrant]:
        """Wait for a slot and yield its grant, which covers `blocked_request` if there is one."""
        ready_time = self._slot_ready_times.get()
        try:
            sleep(ready_time - time.monotonic())
            grant = self._open_grant(blocked_request)
            try:
                yield grant
            finally:
                ready_time = time.monotonic() + grant.rate_delay
                self._close_grant(grant, Account())
        finally:
            self._slot_ready_times.put(ready_time)

    def charge_report(self, grant: BudgetGrant, report: Report) -> None:
        """Replace `grant` with what its task has used."""
        grant.rate_delay = report.rate_delay
        with self._budget.lock:
            for take in report.spent:
                self._budget.spent.add(take)
        self._close_grant(grant, report.account)

    def charge_lost_task(self, grant: BudgetGrant) -> None:
        """Count all of `grant` as used, since its task sent no report."""
        request_count, cost = (amount if amount < inf else 0 for amount in (grant.requests, grant.dollars))
        self._close_grant(grant, Account(request_count=request_count, cost=cost))

    def _open_grant(self, blocked_request: CostEstimate | None) -> BudgetGrant:
        if blocked_request and self._needs_approval:
            self._budget.require_approval(blocked_request.model)
            self._needs_approval = False
        # An item may need no request, so an exhausted budget stops only one that is known to.
        with self._budget.wait_for_balance(is_required=bool(blocked_request)) as balance:
            share_count = self._slot_count + 1  # one share remains for the run's other threads and processes
            requests = ceil(balance.requests / share_count) if balance.requests < inf else inf
            required_dollars = blocked_request.compute_reservation(balance.history) if blocked_request else 0
            dollars = max(balance.dollars / share_count, required_dollars)
            grant = BudgetGrant(0 if self._needs_approval else requests, dollars, balance.history)
            for granted_amounts, amount in self._list_finite_amounts(grant):
                granted_amounts.append(amount)
        self.has_limited_grants |= grant.is_limited
        return grant

    def _close_grant(self, grant: BudgetGrant, used: Account) -> None:
        """Add `used` to the run's account, and release `grant` if it is still open."""
        with self._budget.lock:
            self._budget.account.add_totals(used)
            if grant.is_open:
                grant.is_open = False
                for granted_amounts, amount in self._list_finite_amounts(grant):
                    granted_amounts.remove(amount)
        self._budget.save_account()

    def _list_finite_amounts(self, grant: BudgetGrant) -> list[tuple[list[float], float]]:
        """Return each finite amount of `grant`, with the list in the run's account that holds it."""
        account = self._budget.account
        pairs = [(account.granted_requests, grant.requests), (account.granted_costs, grant.dollars)]
        return [(granted_amounts, amount) for granted_amounts, amount in pairs if amount < inf]
