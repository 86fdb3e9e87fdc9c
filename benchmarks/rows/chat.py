"""The time from starting `chatscript chat` to its prompt.

This is wall-clock time, because imports continue in the background.
"""

import os
import pty
import subprocess
import sys
import tempfile
import time
from statistics import median

from ..implementations import RUN
from ..report import Check, Result
from ..runner import ROUNDS, Runner

TARGET = 0.3  # seconds
PROMPT = b"for commands"
TURNS = 10


def measure_chat_startup(runner: Runner) -> Result:
    checks = []
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(
            [RUN.command[0], "chat", "saved"],
            input=b"".join(b"Question %d\n" % turn for turn in range(TURNS)),
            cwd=directory,
            env=runner.build_environment(),
            capture_output=True,
            check=True,
        )
        for thread, label in (("fresh", "a new thread"), ("saved", f"{TURNS} turns shown")):
            seconds = median(_measure_time_to_prompt(runner, directory, thread) for _ in range(ROUNDS))
            measured = f"{seconds * 1000:.0f} ms by the clock, {label}"
            checks.append(Check(measured, f"under {TARGET * 1000:.0f} ms", seconds < TARGET))
    return Result("Start to prompt, `chat`", {}, checks)


def _measure_time_to_prompt(runner: Runner, directory: str, thread: str) -> float:
    master_fd, slave_fd = pty.openpty()
    output, start = b"", time.perf_counter()
    with subprocess.Popen(
        [RUN.command[0], "chat", thread],
        cwd=directory,
        env=runner.build_environment() | {"TERM": "xterm"},
        stdin=slave_fd,
        stdout=slave_fd,
        stderr=slave_fd,
    ) as process:
        os.close(slave_fd)
        try:
            while PROMPT not in output:
                if not (data := os.read(master_fd, 65536)):
                    raise OSError
                output += data
            return time.perf_counter() - start
        except OSError:
            sys.exit(f"The chat ended without a prompt:\n{output.decode(errors='replace')}")
        finally:
            process.kill()
            os.close(master_fd)


ROWS = {"chat": measure_chat_startup}
