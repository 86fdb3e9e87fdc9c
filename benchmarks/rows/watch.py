"""The wall-clock time from saving a script to its last replayed reply, under `--watch`."""

import subprocess
import sys
import time
from statistics import median

from ..implementations import RUN, SCRIPTS
from ..report import Check, Result
from ..runner import ROUNDS, Runner, Workload
from ..server import generate_reply

TARGET = 0.2  # seconds


def measure_watch_latency(runner: Runner) -> Result:
    workload = Workload(RUN, turns=4)
    script = runner.get_recording_directory(workload) / "watched.py"
    source = (SCRIPTS / "with_chatscript.py").read_text()
    script.write_text(source)
    answers = [f"{generate_reply(question)}\n" for question in workload.list_questions()]
    times = []
    with subprocess.Popen(
        [RUN.command[0], "run", script, "--watch", "--", "1", "4"],
        cwd=script.parent,
        env=runner.build_environment(),
        stdin=subprocess.DEVNULL,  # so that it cannot confirm a request
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as watcher:
        assert watcher.stdout
        try:
            save_time = 0.0
            for number in range(ROUNDS + 1):
                output_lines = []
                while (text_line := watcher.stdout.readline()) and "Watching" not in text_line:
                    output_lines.append(text_line)
                times.append(time.perf_counter() - save_time)
                # Each answer is displayed by chatscript and printed by the script.
                if any(output_lines.count(answer) != 2 for answer in answers):
                    sys.exit(f"--watch did not replay the answers:\n{''.join(output_lines)}")
                time.sleep(0.1)
                save_time = time.perf_counter()
                script.write_text(f"{source}# {number}\n")
        finally:
            watcher.terminate()
    script.unlink()
    seconds = median(times[1:])
    check = Check(f"{seconds * 1000:.0f} ms by the clock", f"under {TARGET * 1000:.0f} ms", seconds < TARGET)
    return Result("Save to end of replay, `--watch`", {}, [check])


ROWS = {"watch": measure_watch_latency}
