"""Code written by a model, run by pydantic-monty in a process of its own with no files or network."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from chatscript.conversation.toolcalls.tool import tool
from chatscript.core.extras import require_extra
from chatscript.tools.timeout import run_with_timeout

if TYPE_CHECKING:
    from pydantic_monty import MontySession

TIMEOUT_SECONDS = 10.0
MAX_MEMORY = 256_000_000
MAX_OUTPUT = 1_000_000
MAX_PRINTED_CHARS = 15_000  # leaves room for the last value or the traceback when the result is truncated

# The built-in pow is exact, and that of math is not.
_MATH_PRELUDE = "exact_pow = pow\nfrom math import *\npow, ln = exact_pow, log"


@tool
def calculator(expression: str) -> str:
    """Work out an arithmetic expression, such as (2 + 3) * 4 / 7, 2 ** 10 or sqrt(2) * pi."""

    def run_code(session: MontySession) -> str:
        session.feed_run(_MATH_PRELUDE)
        # In Python 2^3 is XOR, but in arithmetic it is a power.
        inputs = {"expression": expression.strip().replace("^", "**")}
        value = session.feed_run("eval(expression)", inputs=inputs, print_callback=lambda *_: None)
        if not isinstance(value, int | float | complex):
            raise ValueError("the result is not one number. Write numbers without commas, such as 1000.5.")
        return str(value)

    return _run_in_sandbox("calculator", run_code)


@tool
def run_python(code: str) -> str:
    """Run Python code in a sandbox, and get what it prints and the value of its last line.

    Nothing is kept between calls. There are no files, network, input() or third-party packages, and time and
    memory are limited. It is a subset of Python: avoid yield, del, method decorators and subclassing built-in
    types. You can import math, statistics, decimal, random, re, json, csv, datetime, collections, itertools,
    functools and dataclasses.
    """
    with require_extra("tools", "run_python"):
        from pydantic_monty import CollectString, MontyError, MontyRuntimeError, MontySyntaxError

    printed = CollectString(MAX_OUTPUT)

    def run_code(session: MontySession) -> str:
        try:
            value = session.feed_run(code, print_callback=printed)
        except (MontyRuntimeError, MontySyntaxError) as error:
            return error.display()
        if value is None:
            return ""
        try:  # formatted in the sandbox, since a small list with shared sublists can have a huge repr
            return str(
                session.feed_run(f"f'{{_}}'[:{MAX_OUTPUT}]", inputs={"_": value}, print_callback=printed)
            )
        except MontyError:
            return "[The last value cannot be shown. Use print().]"

    last_value = _run_in_sandbox("run_python", run_code)
    output = printed.output.removesuffix("\n")
    if len(output) > MAX_PRINTED_CHARS:
        notice = f"[Clipped: these are the first {MAX_PRINTED_CHARS:,} characters printed.]"
        output = f"{output[:MAX_PRINTED_CHARS]}\n{notice}"
    return (
        "\n".join(filter(None, [output, last_value]))
        or "The code printed nothing. Use print() to see a value."
    )


def _run_in_sandbox(tool_name: str, run_code: Callable[[MontySession], str]) -> str:
    """Call `run_code` with a session in a new process, which starts in milliseconds and is not shared."""
    with require_extra("tools", tool_name):
        from pydantic_monty import (
            Monty,
            MontyCrashedError,
            MontyRuntimeError,
            MontySyntaxError,
            ResourceLimits,
        )

    limits = ResourceLimits(
        max_feed_duration_secs=TIMEOUT_SECONDS,
        max_total_sleep_secs=TIMEOUT_SECONDS / 2,
        max_memory=MAX_MEMORY,
    )
    with Monty(min_processes=0) as pool, pool.checkout(limits=limits) as session:
        pid = session.worker_pid

        def kill_worker() -> None:
            if pid:
                with suppress(OSError):
                    os.kill(pid, signal.SIGTERM)

        try:
            return run_with_timeout(2 * TIMEOUT_SECONDS + 2, lambda: run_code(session), kill_worker)
        except (MontyRuntimeError, MontySyntaxError) as error:
            raise ValueError(error.display("type-msg")) from None
        except MontyCrashedError as error:
            if error.timed_out:  # one long operation, such as a huge power, never checks the time limit
                raise TimeoutError(f"stopped after {TIMEOUT_SECONDS:g} seconds.") from None
            raise
