"""Terminal output that does not use rich, whose import would slow a replay down."""

import os
import sys
import warnings
from collections.abc import Sequence
from typing import TextIO

import click

from chatscript.core.text import escape_controls
from chatscript.errors import BudgetExceeded, ChatscriptError, ChatscriptWarning, ConfigError, NotRecorded


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


class Styler:
    """Escapes control characters, and adds ANSI styles if the stream is a terminal and NO_COLOR is unset."""

    def __init__(self, stream: TextIO) -> None:
        self.uses_colour = is_terminal(stream) and not os.environ.get("NO_COLOR")

    def __call__(self, text: str, colour: str | None = None, bold: bool = False, dim: bool = False) -> str:
        text = escape_controls(text)
        return click.style(text, fg=colour, bold=bold or None, dim=dim or None) if self.uses_colour else text


def report_error(error: ChatscriptError, location: str = "") -> int:
    """Print `error`, raised at `location`, to standard error and return its exit status."""
    is_stop = isinstance(error, NotRecorded | BudgetExceeded)
    label = ("Stopped" if is_stop else "Error") + (
        f" at {location}" if location and location not in str(error) else ""
    )
    print(Styler(sys.stderr)(f"{label}:", "red", bold=True), escape_controls(str(error)), file=sys.stderr)
    return 3 if is_stop else 2 if isinstance(error, ConfigError) else 1


def print_warning(message: str) -> None:
    print(_style_warning(message), file=sys.stderr)


def install_warning_formatter() -> None:
    """Make `ChatscriptWarning` print without its file, line number and category."""
    original_formatter = warnings.formatwarning

    def format_warning(
        message: Warning | str, category: type[Warning], filename: str, lineno: int, line: str | None = None
    ) -> str:
        if category is ChatscriptWarning:
            return _style_warning(message) + "\n"
        return original_formatter(message, category, filename, lineno, line)

    warnings.formatwarning = format_warning


def _style_warning(message: object) -> str:
    return Styler(sys.stderr)(f"Warning: {message}", "yellow")


def confirm_removal(yes: bool) -> None:
    """Ask for confirmation unless `yes` is set, and raise if it is not given."""
    if not yes:
        if not sys.stdin or not sys.stdin.isatty():
            raise ConfigError("Nothing was removed. There is no terminal to confirm on, so add --yes.")
        click.confirm("Remove them for good?", abort=True, err=True)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shorten_path(path: str) -> str:
    """Return `path` relative to the working directory if it is inside it, and otherwise unchanged."""
    return path.removeprefix(os.path.join(os.getcwd(), ""))


def format_table(header: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> str:
    """Return `header` and `rows` as aligned columns, with unprintable characters escaped."""
    cells = [
        header,
        *(row if "".join(row).isprintable() else tuple(repr(c)[1:-1] for c in row) for row in rows),
    ]
    widths = [min(60, max(map(len, column))) for column in zip(*cells, strict=True)]
    text_lines = ["  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in cells]
    return "\n".join([Styler(sys.stdout)(text_lines[0], dim=True), *text_lines[1:]])
