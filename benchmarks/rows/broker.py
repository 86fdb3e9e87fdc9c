"""The overhead of a broker for each message, relative to a plain loop with the same window."""

from ..implementations import RUN, SCRIPTS, Implementation
from ..report import Check, Result
from ..runner import Runner, Workload, measure_interleaved
from .memory import WINDOW

BROKER = Implementation("broker", (*RUN.command[:2], SCRIPTS / "with_broker.py", "--"))
MESSAGES = 1000


def measure_broker_overhead(runner: Runner) -> Result:
    loop_seconds, broker_seconds = (
        usage.seconds
        for usage in measure_interleaved(
            runner.run_live, (Workload(implementation, MESSAGES) for implementation in (WINDOW, BROKER))
        ).values()
    )
    overhead = (broker_seconds - loop_seconds) / MESSAGES
    check = Check(f"adds {overhead * 1000:.2f} ms a message", "under 1 ms", overhead < 0.001)
    return Result(f"Ask {MESSAGES:,} messages through a `Broker`", {RUN: broker_seconds}, [check])


ROWS = {"broker": measure_broker_overhead}
