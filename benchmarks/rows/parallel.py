"""`parallel`, against servers that are slow or that limit their rate."""

import math
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from ..implementations import DISKCACHE, DSPY, RUN, SCRIPTS
from ..report import Check, Result, check_size, check_speedup
from ..runner import MEASURE_COMMAND, Runner
from ..slow_server import SlowServer

COMMANDS: dict[object, Sequence[str | Path]] = {
    RUN: (*RUN.command[:2], SCRIPTS / "in_parallel.py", "--"),
    DSPY: (DSPY.command[0], SCRIPTS / "dspy_async.py"),
    DISKCACHE: (DISKCACHE.command[0], SCRIPTS / "sdk_threads.py"),
}


class RunMetrics(NamedTuple):
    wall_seconds: float  # excludes start-up
    cpu_seconds: float  # of the whole process
    memory: int
    requests: int
    peak_in_flight: int


def measure_runs(
    runner: Runner,
    server: SlowServer,
    items: int,
    workers: int,
    *,
    implementation: object = RUN,
    distinct: int = 0,
    run_count: int = 1,
) -> list[RunMetrics]:
    """Run `run_count` times in one new directory, so that only the first run records."""
    results = []
    with server.run_in_process() as url, tempfile.TemporaryDirectory() as directory:
        usage_path = Path(directory, "usage")
        command = [
            *MEASURE_COMMAND,
            usage_path,
            *COMMANDS[implementation],
            *map(str, (items, workers, distinct or items)),
        ]
        environment = runner.build_environment() | {"OPENAI_BASE_URL": url}
        for _ in range(run_count):
            server.request_count.value = 0
            process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
            if process.returncode:
                sys.exit(f"A parallel run failed:\n{process.stderr[-3000:]}")
            cpu_seconds, memory = usage_path.read_text().split()
            request_count = max(0, server.request_count.value - 1)  # excludes the warm-up request
            results.append(
                RunMetrics(
                    float(process.stdout),
                    float(cpu_seconds),
                    int(memory),
                    request_count,
                    server.peak_in_flight.value,
                )
            )
    return results


def measure_throughput(runner: Runner) -> Result:
    items, workers, latency = 1000, 64, 0.2
    sizes = [(implementation, size) for implementation in (RUN, DSPY, DISKCACHE) for size in (1, items)]
    rounds = [
        {
            (implementation, size): measure_runs(
                runner, SlowServer(latency), size, workers, implementation=implementation
            )[0]
            for implementation, size in sizes
        }
        for _ in range(5)
    ]
    cpu_seconds = {
        implementation: median(
            metrics[implementation, items].cpu_seconds - metrics[implementation, 1].cpu_seconds
            for metrics in rounds
        )
        / (items - 1)
        for implementation, _ in sizes
    }
    wall_seconds, dspy_seconds = (
        median(metrics[implementation, items].wall_seconds for metrics in rounds)
        for implementation in (RUN, DSPY)
    )
    lower_bound = math.ceil(items / workers) * latency
    overhead = wall_seconds / lower_bound - 1
    measured = f"{wall_seconds:.2f} s by the clock, {overhead:.0%} over the floor (DSPy {dspy_seconds:.2f} s)"
    checks = [
        check_speedup(cpu_seconds, DSPY, 2),
        Check(measured, "within 15%", wall_seconds <= lower_bound * 1.15),
    ]
    return Result(f"Each of {items:,} requests, {workers} in flight, 200 ms latency", cpu_seconds, checks)


def measure_concurrency(runner: Runner) -> Result:
    [wide_run] = measure_runs(runner, SlowServer(0.5), 2048, 256)
    [duplicate_run] = measure_runs(runner, SlowServer(0.2), 64, 64, distinct=1)
    checks = [
        Check(
            f"256 workers, 500 ms latency: {wide_run.peak_in_flight} in flight",
            "256",
            wide_run.peak_in_flight == 256,
        ),
        Check(f"64 identical misses: {duplicate_run.requests} request", "1", duplicate_run.requests == 1),
    ]
    return Result("Requests in flight", {}, checks)


def measure_rate_limited(runner: Runner) -> Result:
    [run] = measure_runs(runner, SlowServer(0.2, rate_limit=50), 2000, 64)
    utilization = 2000 / run.wall_seconds / 50
    check = Check(f"{utilization:.0%} of that rate, no failure", "85%", utilization >= 0.85)
    return Result("2,000 items on a server that allows 50 a second", {}, [check])


def measure_many_items(runner: Runner) -> Result:
    small_runs, large_runs = (
        measure_runs(runner, SlowServer(0), items, 16, run_count=2) for items in (10_000, 100_000)
    )
    checks = []
    for phase, small, large, requests in zip(
        ("record", "replay"), small_runs, large_runs, (100_000, 0), strict=True
    ):
        if large.requests != requests:
            sys.exit(f"The {phase} made {large.requests} requests; expected {requests}.")
        growth = large.cpu_seconds / small.cpu_seconds
        checks.append(
            Check(
                f"{phase} {large.cpu_seconds:.0f} s, {growth:.1f}x that of 10,000", "under 12x", growth < 12
            )
        )
        checks.append(check_size(large.memory, f"of memory to {phase}", 500))
    return Result("100,000 conversations", {}, checks)


ROWS = {
    "parallel": measure_throughput,
    "parallel-wide": measure_concurrency,
    "parallel-limited": measure_rate_limited,
    "parallel-many": measure_many_items,
}
