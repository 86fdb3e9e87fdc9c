"""The time of `list`, `show`, `diff` and `takes` on a large store."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from ..implementations import RUN
from ..report import Check, Result
from ..runner import MEASURE_COMMAND, Runner
from ..server import generate_reply

ROUNDS = 5
TARGET = 0.5  # seconds

# The replies are scripted, which records them as quickly as possible. They are stored like a model's.
SCRIPT = """
import sys
conversations, *replies = int(sys.argv[1]), *sys.stdin.read().splitlines()
for number in range(conversations):
    bot = Conversation(f"bot-{number}")
    for turn, reply in enumerate(replies):
        bot.user(f"Question {number}.{turn}: what comes next?")
        bot.assistant(reply)
"""


def measure_many_conversations(runner: Runner) -> Result:
    return _measure_commands("Look at 10,000 conversations of 2 turns", conversations=10_000, turns=2)


def measure_long_conversation(runner: Runner) -> Result:
    return _measure_commands("Look at 2,000 turns, every reply edited", conversations=1, turns=2000)


def _measure_commands(title: str, conversations: int, turns: int) -> Result:
    with tempfile.TemporaryDirectory(prefix="chatscript-bench-") as name:
        directory = Path(name)
        (directory / "script.py").write_text(SCRIPT)
        for word, count in (("fog", conversations), ("mist", 1)):  # a tenth of the words change
            replies = [generate_reply(f"0.{turn}").replace("fog", word) for turn in range(turns)]
            _run_command(directory, f"run -q script.py {count}", stdin_text="\n".join(replies))
        expected = {
            "list": f"bot-{conversations - 1} ",
            "show bot-0": replies[-1],
            "diff bot-0": f"turn {turns} changed",
            f"takes bot-0:{turns}": replies[-1],
        }
        times = {
            command: median(_run_command(directory, command, expected_output=text) for _ in range(ROUNDS))
            for command, text in expected.items()
        }
    checks = [
        Check(f"`{command}` {seconds:.2f} s", f"under {TARGET} s", seconds < TARGET)
        for command, seconds in times.items()
    ]
    return Result(title, {RUN: max(times.values())}, checks)


def _run_command(directory: Path, arguments: str, stdin_text: str = "", expected_output: str = "") -> float:
    """Run the command, verify that it prints `expected_output`, and return its CPU seconds."""
    command = [*MEASURE_COMMAND, directory / "usage", RUN.command[0], *arguments.split()]
    environment = {"PATH": os.defpath, "LANG": "C.UTF-8"}
    process = subprocess.run(
        command, cwd=directory, env=environment, input=stdin_text, capture_output=True, text=True
    )
    if process.returncode or expected_output not in process.stdout:
        sys.exit(f"`chatscript {arguments}` failed, or printed unexpected output:\n{process.stderr[-3000:]}")
    return float((directory / "usage").read_text().split()[0])


ROWS = {"look-many": measure_many_conversations, "look-long": measure_long_conversation}
