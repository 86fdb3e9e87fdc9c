"""The arithmetic of a budget: estimates, what each process has used and reserved, and what remains."""

from collections.abc import Container, Iterable
from math import inf
from typing import Any

# The limits of each budget by its id, outermost first. The first id is the directory of the `BudgetFile`.
type Limits = dict[str, dict[str, float]]
# By request kind: the number of settled requests, and the most that one has cost beyond its `input_cost`.
type CostHistory = dict[str, tuple[int, float]]


class CostEstimate:
    """The dollars that a request to `model` costs for its input, and for a long reply.

    Requests of one `kind` are expected to have similar output costs.
    """

    def __init__(self, model: str, input_cost: float = 0, output_cost: float = 0, kind: str = "") -> None:
        self.kind = kind
        self.model, self.input_cost, self.output_cost = model, input_cost, output_cost

    def compute_reservation(self, history: CostHistory) -> float:
        """Return the dollars to reserve, given the requests in `history`.

        Short replies arrive first, so each only halves `output_cost` instead of replacing it.
        """
        if not self.input_cost and not self.output_cost:
            return 0
        settled_count, max_output_cost = history.get(self.kind, (0, 0.0))
        return self.input_cost + max(max_output_cost, self.output_cost * 0.5**settled_count)


class Reservation:
    """The `dollars` that are held for one request in flight."""

    def __init__(self, estimate: CostEstimate, dollars: float) -> None:
        self.estimate, self.dollars = estimate, dollars


class Account:
    """The totals of one process or executor task. Its attributes are JSON values, which `fields` restores."""

    def __init__(self, **fields: Any) -> None:
        self.budget_ids: list[str] = []  # of every budget whose limits cover this account
        self.request_count = self.unknown_cost_count = 0
        self.cost = 0.0  # includes the reservations of requests whose cost was never reported
        self.reservations: list[float] = []  # in dollars, one for each request in flight
        self.granted_requests: list[float] = []  # one for each task on an executor
        self.granted_costs: list[float] = []
        self.history: CostHistory = {}
        self.stop_reasons: dict[str, str] = {}  # by the id of the budget that refused a request
        vars(self).update(fields)

    def open_reservation(self, estimate: CostEstimate, history: CostHistory) -> Reservation:
        """Count one request, and reserve its `estimate`."""
        self.request_count += 1
        if dollars := estimate.compute_reservation(history):
            self.reservations.append(dollars)
        return Reservation(estimate, dollars)

    def close_reservation(self, reservation: Reservation, cost: float | None, has_result: bool) -> None:
        """Replace `reservation` with `cost`, or count it in full if that is None."""
        self.reservations.remove(reservation.dollars)
        self.cost += reservation.dollars if cost is None else cost
        if has_result and cost is not None:
            sample = {reservation.estimate.kind: (1, cost - reservation.estimate.input_cost)}
            self.history = merge_histories([self.history, sample])

    def has_reservations(self) -> bool:
        return bool(self.reservations or self.granted_requests or self.granted_costs)

    def add_totals(self, other: Account) -> None:
        """Add what `other` has used. Its open reservations count as spent."""
        self.request_count += other.request_count
        self.unknown_cost_count += other.unknown_cost_count
        self.cost += other.cost + sum(other.reservations)
        self.history = merge_histories([self.history, other.history])

    def forfeit_reservations(self) -> None:
        """Count all that is reserved or granted as spent, since it will never be settled."""
        self.request_count += int(sum(self.granted_requests))
        self.cost += sum(self.reservations) + sum(self.granted_costs)
        self.reservations, self.granted_requests, self.granted_costs = [], [], []


class Balance:
    """The requests and dollars that are neither used nor reserved, under the strictest limits."""

    def __init__(self, history: CostHistory) -> None:
        self.requests = self.dollars = inf
        self.history = history  # of all processes
        self.stop_reasons: dict[str, str] = {}  # by the id of each budget that is exhausted


def compute_balance(limits: Limits, accounts: dict[str, Account], ancestor_ids: Container[str]) -> Balance:
    """Return what `accounts` leave of `limits`.

    The grants of `ancestor_ids` count as used: their tasks may be waiting for this process to exit.
    """
    balance = Balance(merge_histories(account.history for account in accounts.values()))
    for budget_id, budget_limits in limits.items():
        max_requests, max_cost = budget_limits.get("max_requests", inf), budget_limits.get("max_cost", inf)
        members = {key: account for key, account in accounts.items() if budget_id in account.budget_ids}
        used_requests = used_cost = reserved_requests = reserved_cost = 0.0
        for account_id, account in members.items():
            used_requests += account.request_count
            used_cost += account.cost
            reserved_cost += sum(account.reservations)
            if account_id in ancestor_ids:
                used_requests += sum(account.granted_requests)
                used_cost += sum(account.granted_costs)
            else:
                reserved_requests += sum(account.granted_requests)
                reserved_cost += sum(account.granted_costs)
        balance.requests = min(balance.requests, max_requests - used_requests - reserved_requests)
        balance.dollars = min(balance.dollars, max_cost - used_cost - reserved_cost)
        if used_requests >= max_requests:
            balance.stop_reasons[budget_id] = f"max_requests is {max_requests:g}, and that many were made"
        elif "max_cost" in budget_limits and any(account.unknown_cost_count for account in members.values()):
            balance.stop_reasons[budget_id] = "a reply came with no usage, so max_cost cannot be enforced"
        elif used_cost >= max_cost:
            balance.stop_reasons[budget_id] = f"max_cost is ${max_cost:g}, and ${used_cost:.4g} was spent"
    if balance.stop_reasons:
        balance.requests = balance.dollars = 0
    return balance


def merge_histories(histories: Iterable[CostHistory]) -> CostHistory:
    """Return one history with the requests of all `histories`."""
    merged: CostHistory = {}
    for history in histories:
        for kind, (settled_count, max_output_cost) in history.items():
            merged_count, merged_cost = merged.get(kind, (0, 0.0))
            merged[kind] = (merged_count + settled_count, max(merged_cost, max_output_cost))
    return merged
