"""The overhead of memories on a replay, and whether a window keeps the cost of a turn constant."""

from collections.abc import Callable
from functools import partial

from ..implementations import RUN, SCRIPTS, Implementation
from ..report import Check, Result
from ..runner import ResourceUsage, Runner, Workload, measure_interleaved

WINDOW, ALL_MEMORIES = (
    Implementation(
        f"memory: {memory_kind}", (*RUN.command[:2], SCRIPTS / "with_memory.py", "--", memory_kind)
    )
    for memory_kind in ("window", "all")
)


def measure_memory_overhead(runner: Runner, turns: int) -> Result:
    """Measure a replay with all four memories. The script fails if it imports a heavy library."""
    baseline_seconds, memory_seconds = (
        usage.seconds
        for usage in measure_interleaved(
            runner.run_replay, [Workload(RUN, turns), Workload(ALL_MEMORIES, turns)]
        ).values()
    )
    check = Check(
        f"{memory_seconds / baseline_seconds:.2f}x the replay without",
        "at most 1.5x",
        memory_seconds <= 1.5 * baseline_seconds,
    )
    return Result(f"Replay {turns} turns with all four memories", {RUN: memory_seconds}, [check])


def measure_window_growth(verb: str, run: Callable[[Workload], ResourceUsage]) -> Result:
    low, middle, high = (
        usage.seconds
        for usage in measure_interleaved(
            run, (Workload(WINDOW, turns) for turns in (20, 1010, 2000))
        ).values()
    )
    early_slope, late_slope = (middle - low) / 990, (high - middle) / 990
    measured = f"{early_slope * 1e6:.0f} µs a turn in the first half, then {late_slope * 1e6:.0f} µs"
    check = Check(measured, "level: within 1.5x", late_slope < 1.5 * early_slope)
    return Result(f"{verb} 2,000 turns under `Window`", {RUN: high}, [check])


ROWS: dict[str, Callable[[Runner], Result]] = {
    "memory-20": partial(measure_memory_overhead, turns=20),
    "memory-200": partial(measure_memory_overhead, turns=200),
    "window-live": lambda runner: measure_window_growth("Ask", runner.run_live),
    "window-replay": lambda runner: measure_window_growth("Replay", runner.run_replay),
}
