"""Running a blocking function while responding to a timeout, Ctrl-C and cancellation."""

import time
from collections.abc import Callable

from chatscript.core.cancellation import raise_if_cancelled


def run_with_timeout[T](timeout: float, function: Callable[[], T], abort: Callable[[], object]) -> T:
    """Return `function()`, or raise `TimeoutError`. Call `abort` if the wait ends before `function` does."""
    from chatscript.core.threadpool import Job

    deadline = time.monotonic() + timeout
    job = Job(function)
    try:
        with job:
            while not job.done.wait(0.1):
                raise_if_cancelled()
                if time.monotonic() > deadline:
                    raise TimeoutError(f"stopped after {timeout:g} seconds.")
    finally:
        if not job.done.is_set():
            abort()
    return job.wait_for_result()
