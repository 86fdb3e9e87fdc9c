"""Input, output and progress reporting for the commands that print one result."""

import json
import sys
from typing import Any

import click

from chatscript.cli.terminal import install_warning_formatter
from chatscript.core import events
from chatscript.core.text import escape_controls
from chatscript.errors import ConfigError

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def read_stdin(description: str) -> bytes:
    """Return the piped standard input. `description` names it in the usage error if there is none."""
    if not sys.stdin or sys.stdin.isatty():
        raise click.UsageError(f"Give {description} as an argument, or on standard input.")
    return sys.stdin.buffer.read()


def read_text_input(words: tuple[str, ...], description: str) -> str:
    """Join `words`; if they are empty or `-`, return standard input without its final newline."""
    if words and words != ("-",):
        return " ".join(words)
    try:
        text = read_stdin(description).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError("Standard input is not UTF-8 text. Convert it first.") from None
    return text[:-2] if text.endswith("\r\n") else text.removesuffix("\n")


def drop_unset_options(**options: Any) -> dict[str, Any]:
    """The options that were used."""
    return {name: value for name, value in options.items() if value not in (None, ())}


def print_result(text: str, data: object, as_json: bool) -> None:
    """Print `text`, or `data` if `as_json`. Control characters are escaped only on a terminal."""
    text = json.dumps(data) if as_json else text
    print(escape_controls(text) if sys.stdout.isatty() else text, flush=True)


def enable_progress_display() -> None:
    """Report downloads, retries and warnings on standard error, and nothing else."""
    from chatscript.cli.display import Display

    class ProgressDisplay(Display):
        """A display that ignores turns and tool calls."""

        def handle_event(self, event: object) -> None:
            if isinstance(event, events.Notice | events.Progress | events.RequestActivity):
                super().handle_event(event)

    install_warning_formatter()
    ProgressDisplay()
