"""One search of 100,000 passages in the embedded store, given the query's vector."""

import json
import subprocess
import tempfile
from functools import partial

from ..implementations import PYTHON, SCRIPTS
from ..report import Check, Result
from ..runner import Runner

TARGET = 0.1  # seconds
TARGET_RECALL = 0.95


def measure_search(size: int, runner: Runner) -> Result:
    python = PYTHON.command[0]
    pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "numpy"], check=True)
    with tempfile.TemporaryDirectory(prefix="chatscript-bench-") as directory:
        command = [python, SCRIPTS / "search.py", str(size)]
        measurements = json.loads(
            subprocess.check_output(command, cwd=directory, env=runner.build_environment())
        )
    checks = [
        Check(
            f"{measurements[search_mode] * 1000:.0f} ms by {search_mode}",
            f"under {TARGET * 1000:.0f} ms",
            measurements[search_mode] < TARGET,
        )
        for search_mode in ("vector", "both")
    ]
    recall = Check(
        f"{measurements['recall']:.0%} of the exact top ten",
        f"{TARGET_RECALL:.0%}",
        measurements["recall"] >= TARGET_RECALL,
    )
    return Result(
        f"Search 100,000 passages of {size:,} dimensions", {PYTHON: measurements["both"]}, [*checks, recall]
    )


ROWS = {f"search-{size}": partial(measure_search, size) for size in (384, 1536)}
