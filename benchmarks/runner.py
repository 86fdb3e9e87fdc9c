"""Run implementations under equal conditions, and verify each run's output and request count."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from .implementations import Implementation
from .server import generate_reply, get_request_count

MEASURE_COMMAND = (sys.executable, "-I", "-S", Path(__file__).with_name("measure_command.py"))
ROUNDS = 9
TIME_LIMIT = 12  # CPU seconds, after which a workload skips the remaining rounds


@dataclass(frozen=True)
class Workload:
    """An implementation and the number of turns and conversations that it runs."""

    implementation: Implementation
    turns: int
    conversations: int = 1

    def list_questions(self) -> list[str]:
        return [f"{number}.{turn}" for number in range(self.conversations) for turn in range(self.turns)]


@dataclass(frozen=True)
class ResourceUsage:
    seconds: float  # of CPU, user and system
    memory: int  # peak resident bytes


class Runner:
    def __init__(self, url: str, directory: Path) -> None:
        self._url = url
        self._directory = directory
        self._recordings: dict[Workload, Path] = {}

    def run_live(self, workload: Workload) -> ResourceUsage:
        """Run `workload` in an empty directory, and require one request for each turn."""
        directory = Path(tempfile.mkdtemp(dir=self._directory))
        usage = self._run_workload(workload, directory, expected_requests=len(workload.list_questions()))
        self._recordings[workload] = directory
        return usage

    def run_replay(self, workload: Workload) -> ResourceUsage:
        """Run `workload` in the directory of its recording, and require no requests."""
        return self._run_workload(workload, self.get_recording_directory(workload), expected_requests=0)

    def measure_disk_usage(self, workload: Workload) -> int:
        """Return the bytes of disk space that the recording of `workload` uses."""
        return sum(path.stat().st_blocks * 512 for path in self.get_recording_directory(workload).rglob("*"))

    def get_recording_directory(self, workload: Workload) -> Path:
        """Return the directory with the recording of `workload`, recording it first if necessary."""
        if workload not in self._recordings:
            self.run_live(workload)
        return self._recordings[workload]

    def _run_workload(self, workload: Workload, directory: Path, expected_requests: int) -> ResourceUsage:
        usage_path, stdout_path, stderr_path = (
            self._directory / name for name in ("usage", "stdout", "stderr")
        )
        command = [
            *MEASURE_COMMAND,
            usage_path,
            *workload.implementation.command,
            str(workload.conversations),
            str(workload.turns),
        ]
        initial_request_count = get_request_count(self._url)
        with stdout_path.open("w") as stdout, stderr_path.open("w") as stderr:
            process = subprocess.run(
                command, cwd=directory, env=self.build_environment(), stdout=stdout, stderr=stderr
            )
        name = workload.implementation.name
        if process.returncode:
            sys.exit(f"{name} failed with status {process.returncode}:\n{stderr_path.read_text()[-3000:]}")
        if (request_count := get_request_count(self._url) - initial_request_count) != expected_requests:
            sys.exit(f"{name} made {request_count} requests; expected {expected_requests}.")
        if stdout_path.read_text().splitlines() != [
            generate_reply(question) for question in workload.list_questions()
        ]:
            sys.exit(f"{name} did not print the server's answers.")
        seconds, memory = usage_path.read_text().split()
        return ResourceUsage(float(seconds), int(memory))

    def build_environment(self) -> dict[str, str]:
        """Return a minimal environment, which inherits no API key, proxy or PYTHON* variable."""
        return {
            "PATH": os.defpath,
            "HOME": str(self._directory),
            "LANG": "C.UTF-8",
            "OPENAI_BASE_URL": self._url,
            "OPENAI_API_KEY": "bench",
            "CHATSCRIPT_MODEL": "bench-model",
            "DSPY_CACHEDIR": "cache",
            "LITELLM_LOCAL_MODEL_COST_MAP": "true",  # or DSPy downloads a price list
        }


def measure_interleaved(
    run: Callable[[Workload], ResourceUsage], workloads: Iterable[Workload]
) -> dict[Workload, ResourceUsage]:
    """Return each workload's median CPU time and peak memory.

    The runs are interleaved, so that other load on the machine affects all workloads equally.
    """
    usages: dict[Workload, list[ResourceUsage]] = {workload: [] for workload in workloads}
    for _ in range(ROUNDS):
        for workload, samples in usages.items():
            if sum(usage.seconds for usage in samples) < TIME_LIMIT:
                samples.append(run(workload))
    return {
        workload: ResourceUsage(
            median(usage.seconds for usage in samples), max(usage.memory for usage in samples)
        )
        for workload, samples in usages.items()
    }
