"""Results, targets, and the Markdown table that shows them."""

import os
import platform
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from .implementations import IMPLEMENTATIONS, RUN, Implementation

Times = Mapping[Implementation, float]


@dataclass(frozen=True)
class Check:
    measured: str
    target: str
    passed: bool


@dataclass(frozen=True)
class Result:
    title: str
    times: Times  # CPU seconds; only for the implementations that ran
    checks: list[Check]


def check_speedup(times: Times, peer: Implementation, target: float, subject: Implementation = RUN) -> Check:
    if min(times[subject], times[peer]) <= 0:  # possible for a difference of two measurements
        return Check("lost in noise", f"{target}x", passed=False)
    ratio = times[peer] / times[subject]
    suffix = "" if subject is RUN else f" under `{subject.name}`"
    return Check(f"{ratio:.3g}x {peer.name}{suffix}", f"{target}x", ratio >= target)


def check_size(size: int, description: str, megabytes: int) -> Check:
    return Check(f"{size / 1e6:.1f} MB {description}", f"under {megabytes} MB", size < megabytes * 1e6)


def print_table(results: Iterable[Result]) -> None:
    """Print each result as it arrives, with one table row for each of its checks."""
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"Median CPU time of whole processes. Python {platform.python_version()}, {machine}.\n")
    headers = [
        "Work",
        *(implementation.name for implementation in IMPLEMENTATIONS),
        "Measured",
        "Target",
        "Verdict",
    ]
    _print_row(headers)
    _print_row(["---"] * len(headers))
    for result in results:
        cells = [
            result.title,
            *(_format_duration(result.times.get(implementation)) for implementation in IMPLEMENTATIONS),
        ]
        for check in result.checks:
            _print_row([*cells, check.measured, check.target, "met" if check.passed else "**missed**"])
            cells = [""] * len(cells)


def _format_duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def _print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
