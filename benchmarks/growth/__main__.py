"""Print the table. Arguments select scenarios by name."""

import os
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from ..runner import Runner
from ..server import run_server
from .scenarios import SCENARIOS, Scenario
from .timer import measure_step, preload_libraries

MAX_GROWTH = 15  # time ratio at ten times the size: 10 is linear, and 100 is quadratic


def run_scenario(scenario: Scenario, size: int, by_command: bool) -> list[float]:
    with tempfile.TemporaryDirectory(prefix="chatscript-growth-") as directory, chdir(directory):
        return [measure_step(step, size, by_command) for step in scenario.steps]


def format_cell(base_seconds: float, large_seconds: float) -> str:
    growth = f"{large_seconds / base_seconds:.1f}x"
    if large_seconds >= MAX_GROWTH * base_seconds:
        growth = f"**{growth}**"
    return f"{base_seconds:.2f} s, {large_seconds:.2f} s ({growth})"


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(SCENARIOS):
        sys.exit(f"There is no scenario named {unknown.pop()!r}; choose from {', '.join(SCENARIOS)}.")
    print("| Usual size | Work | Library: usual, ten times | Command: usual, ten times |\n|---|---|---|---|")
    with run_server() as url, tempfile.TemporaryDirectory() as home:
        os.environ.clear()
        os.environ.update(Runner(url, Path(home)).build_environment(), TERM="xterm")
        preload_libraries()
        for scenario in map(SCENARIOS.__getitem__, sys.argv[1:] or SCENARIOS):
            times = [
                run_scenario(scenario, size, by_command)
                for by_command in (False, True)
                for size in (scenario.size, 10 * scenario.size)
            ]
            title = f"{scenario.size:,} {scenario.unit}"
            for step, *row in zip(scenario.steps, *times, strict=True):
                if step.name:
                    library = "" if step.command or step.terminal else format_cell(*row[:2])
                    print(f"| {title} | {step.name} | {library} | {format_cell(*row[2:])} |", flush=True)
                    title = ""


main()
