"""Measure the CPU time of one step, in a process forked after third-party libraries are imported.

Importing the SDK takes a second, which would hide any growth. No chatscript module is preloaded.
"""

import atexit
import gc
import os
import pty
import runpy
import shutil
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from .scenarios import Step

JOBS = str(Path(__file__).with_name("jobs.py"))
CHATSCRIPT = str(Path(sys.executable).with_name("chatscript"))


def preload_libraries() -> None:
    import openai

    openai.OpenAI(api_key="unused").close()  # it imports more on first use
    for module in ("jsonschema", "genai_prices.data", "rich.markdown", "prompt_toolkit"):
        import_module(module)
    gc.freeze()


def measure_step(step: Step, size: int, by_command: bool) -> float:
    """Run `step` in the working directory, and return its CPU seconds."""
    if step.clone:
        shutil.rmtree("conversations/.cache")
    argv = [JOBS, step.job, str(size)]
    if step.command or step.terminal or by_command:
        argv = [CHATSCRIPT, *(step.command.split() or ["run", JOBS, "--", *argv[1:]])]
    child_pid, terminal_fd = pty.fork()
    if not child_pid:
        _run_in_child(argv, step)
    with suppress(OSError), open(terminal_fd, "rb") as screen:  # on Linux, end of file raises EIO
        screen.read()
    _, status, usage = os.wait4(child_pid, 0)
    if status:
        sys.exit(f"{' '.join(argv)} failed:\n{Path('output').read_text()[-3000:]}")
    return usage.ru_utime + usage.ru_stime


def _run_in_child(argv: list[str], step: Step) -> None:
    """Run `argv` in this forked process, and exit with its status."""
    output = os.open("output", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    if not step.terminal:
        os.dup(0)  # closing the terminal's last descriptor would send SIGHUP
        os.dup2(os.open("input", os.O_RDONLY | os.O_CREAT), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
    if step.replay:
        os.environ["CHATSCRIPT_MAX_REQUESTS"] = "0"
    atexit._clear()
    del sys.modules["multiprocessing.popen_fork"]  # or the script would appear to have forked a worker
    sys.argv, status = argv, 0
    try:
        runpy.run_path(argv[0], run_name="__main__")
    except SystemExit as exit:
        status = int(bool(exit.code))
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
        status = 1
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status)  # interpreter shutdown would take longer than many steps
