"""The cost of a turn that is requested and recorded."""

from ..implementations import DSPY, IMPLEMENTATIONS
from ..report import Result, check_speedup
from ..runner import Runner, Workload, measure_interleaved

SHORT_TURN_COUNT, LONG_TURN_COUNT = 2, 200


def measure_live_turn(runner: Runner) -> Result:
    """Measure the slope between a short run and a long one, which excludes start-up time."""
    usages = measure_interleaved(
        runner.run_live,
        (
            Workload(implementation, turns)
            for implementation in IMPLEMENTATIONS
            for turns in (SHORT_TURN_COUNT, LONG_TURN_COUNT)
        ),
    )
    times = {
        implementation: (
            usages[Workload(implementation, LONG_TURN_COUNT)].seconds
            - usages[Workload(implementation, SHORT_TURN_COUNT)].seconds
        )
        / (LONG_TURN_COUNT - SHORT_TURN_COUNT)
        for implementation in IMPLEMENTATIONS
    }
    return Result(
        f"Each live turn, up to {LONG_TURN_COUNT} deep, start-up aside",
        times,
        [check_speedup(times, DSPY, 5)],
    )


ROWS = {"live": measure_live_turn}
