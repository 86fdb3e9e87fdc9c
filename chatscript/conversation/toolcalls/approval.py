"""Asking the user to approve a tool call."""

# ruff: noqa: T201  (it must be able to ask under plain `python` and in a notebook too)

import json
import sys
from collections.abc import Awaitable

from chatscript.core import events
from chatscript.core.forking import ForkSafeLock
from chatscript.core.messages import Json
from chatscript.core.run import emit, get_run
from chatscript.core.text import escape_controls

_prompt_lock = ForkSafeLock()


class CallDenied(Exception):
    """Raised by a tool that asked for confirmation itself and was denied. The message goes to the model."""


def request_approval(name: str, arguments: Json) -> str:
    """Ask for approval to call tool `name`. Return the denial text for the model, or "" if it is approved."""
    approve_option = get_run().config.get_option("approve")
    if approve_option is None:
        get_run().before_prompt()
    if approve_option is None and not _is_interactive():
        hint = "A tool call needed confirmation, and there is no one to ask. Allow such calls with --yes."
        emit(events.Notice(hint, once=True))
        return "Denied: this call needs confirmation, and nobody was there to give it."
    approve = _prompt_for_approval if approve_option is None else approve_option
    approved = approve(name, arguments) if callable(approve) else approve
    if isinstance(approved, Awaitable):
        from chatscript.core.async_bridge import run_awaitable

        approved = run_awaitable(approved)
    return "" if approved is True else "Denied: the user did not allow this call."


def _is_notebook() -> bool:
    return "ipykernel" in sys.modules and type(sys.stderr).__module__.startswith("ipykernel")


def _is_interactive() -> bool:
    return _is_notebook() or all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))


def _prompt_for_approval(name: str, arguments: Json) -> bool:
    text_lines = [f"The model wants to call {name}" + (" with:" if arguments else ".")]
    for key, value in arguments.items():  # never truncated: the user must see all that they approve
        if isinstance(value, str) and "\n" in value:
            text_lines += [f"  {key!r}:", *(f"    | {text_line}" for text_line in value.split("\n"))]
        else:
            text_lines.append(f"  {key!r}: {json.dumps(value, ensure_ascii=False)}")
    with _prompt_lock:
        emit(events.PromptActivity(True))
        try:
            print(escape_controls("\n".join(text_lines)), file=sys.stderr)
            question = "Allow it? [y/N] "
            if _is_notebook():
                answer = input(question)
            else:  # input() would write to standard output, which is the script's
                print(question, end="", file=sys.stderr, flush=True)
                answer = sys.stdin.readline()
        except EOFError, NotImplementedError:  # an unattended notebook raises NotImplementedError
            return False
        finally:
            emit(events.PromptActivity(False))
    return answer.strip().lower() in ("y", "yes")
