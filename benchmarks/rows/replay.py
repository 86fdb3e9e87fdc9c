"""The time to rerun a script whose turns are all recorded."""

from collections.abc import Iterable

from ..implementations import DISKCACHE, DSPY, IMPLEMENTATIONS, PYTHON, RUN, Implementation
from ..report import Check, Result, Times, check_size, check_speedup
from ..runner import Runner, Workload, measure_interleaved


def measure_short_replay(runner: Runner) -> Result:
    times = _measure_replay_times(runner, IMPLEMENTATIONS, turns=4)
    memory = check_size(runner.run_replay(Workload(RUN, 4)).memory, "of memory", 30)
    return Result(
        "Replay 4 turns",
        times,
        [check_speedup(times, DSPY, 5), check_speedup(times, DSPY, 7, PYTHON), memory],
    )


def measure_medium_replay(runner: Runner) -> Result:
    times = _measure_replay_times(runner, IMPLEMENTATIONS, turns=200)
    return Result("Replay 200 turns", times, [check_speedup(times, DSPY, 10)])


def measure_long_replay(runner: Runner) -> Result:
    # DSPy would take too long to wait for.
    times = _measure_replay_times(runner, (RUN, PYTHON, DISKCACHE), turns=2000)
    disk = check_size(runner.measure_disk_usage(Workload(RUN, 2000)), "on disk", 10)
    return Result("Replay 2,000 turns", times, [check_speedup(times, DISKCACHE, 40), disk])


def measure_replay_growth(runner: Runner) -> Result:
    """Compare the marginal cost of late and early turns: the ratio is 1 if linear, 2.7 if quadratic."""
    usages = measure_interleaved(runner.run_replay, (Workload(RUN, turns) for turns in (200, 2000, 4000)))
    low, middle, high = (usage.seconds for usage in usages.values())
    early_slope, late_slope = (middle - low) / 1800, (high - middle) / 2000
    measured = f"{early_slope * 1e6:.0f} µs a turn from 200 to 2,000, then {late_slope * 1e6:.0f} µs"
    return Result(
        "Replay 4,000 turns",
        {RUN: high},
        [Check(measured, "linear: within 1.5x", late_slope < 1.5 * early_slope)],
    )


def measure_many_conversations(runner: Runner) -> Result:
    times = _measure_replay_times(runner, IMPLEMENTATIONS, turns=2, conversations=2000)
    return Result("Replay 2,000 conversations of 2 turns", times, [check_speedup(times, DSPY, 5)])


def _measure_replay_times(
    runner: Runner, implementations: Iterable[Implementation], turns: int, conversations: int = 1
) -> Times:
    usages = measure_interleaved(
        runner.run_replay,
        (Workload(implementation, turns, conversations) for implementation in implementations),
    )
    return {workload.implementation: usage.seconds for workload, usage in usages.items()}


ROWS = {
    "replay-4": measure_short_replay,
    "replay-200": measure_medium_replay,
    "replay-2000": measure_long_replay,
    "linear": measure_replay_growth,
    "replay-many": measure_many_conversations,
}
