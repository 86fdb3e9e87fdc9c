"""Totals of tokens and cost, over a set of takes or over one turn."""

from collections.abc import Iterable

from chatscript.core.messages import Reply, Take, Usage
from chatscript.core.text import replace_surrogates


class Tally:
    """Totals over model takes. Takes with an unknown cost or usage are counted separately, never as zero."""

    def __init__(self, takes: Iterable[Take] = ()) -> None:
        self.take_count = self.unknown_cost_count = self.unknown_usage_count = 0
        self.known_cost = 0.0
        self._usages: list[Usage] = []
        for take in takes:
            self.add(take)

    def add(self, take: Take) -> None:
        if take.source != "model":
            return
        self.take_count += 1
        if take.cost is None:
            self.unknown_cost_count += 1
        else:
            self.known_cost += take.cost
        if take.usage is None:
            self.unknown_usage_count += 1
        else:
            self._usages.append(take.usage)

    @property
    def cost(self) -> float | None:
        return None if self.unknown_cost_count else self.known_cost

    @property
    def known_usage(self) -> Usage:
        """The total usage of the takes that have one."""
        return Usage(*map(sum, zip(Usage(0, 0), *self._usages, strict=True)))

    @property
    def usage(self) -> Usage | None:
        return None if self.unknown_usage_count else self.known_usage


def summarize_turn(steps: list[tuple[Take, bool]]) -> Reply:
    """Return the `Reply` for a turn's `steps`, each a take and whether it was replayed."""
    take, replayed = steps[-1]
    if len(steps) == 1:
        cost, usage = (take.cost, take.usage) if take.source == "model" else (0.0, None)
        spent, saved = (0.0, cost) if replayed else (cost, 0.0)
    else:
        usage = Tally(take for take, _ in steps).usage
        spent = Tally(take for take, was_replayed in steps if not was_replayed).cost
        saved = Tally(take for take, was_replayed in steps if was_replayed).cost
        replayed = replayed and all(was_replayed for take, was_replayed in steps if take.source == "model")
    return Reply(
        replace_surrogates(take.text),
        replayed,
        take.scripted,
        usage,
        spent,
        saved,
        take.finish,
        take.model,
        take.reasoning,
    )
