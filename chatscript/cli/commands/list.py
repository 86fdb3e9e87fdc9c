import sys
import time

import click

from chatscript.cli import options
from chatscript.cli.terminal import format_table, report_error, shorten_path
from chatscript.core.run import get_run
from chatscript.core.text import escape_controls
from chatscript.errors import ConfigError
from chatscript.replay.listing import iter_indexes


@click.command("list")
@options.directory_option
def command() -> None:
    """List the conversations."""
    rows, status = [], 0
    for index, modified_time in iter_indexes():
        if isinstance(index, ConfigError):
            status = report_error(index)
            continue
        models = ", ".join(dict.fromkeys(entry.get("model", "default") for entry in index.models_and_servers))
        timestamp = time.strftime("%Y-%m-%d %H:%M", time.localtime(modified_time))
        rows.append((index.name, str(index.line_count), str(index.turn_count), timestamp, models))
    if rows:
        print(format_table(("NAME", "LINES", "TURNS", "CHANGED", "MODEL"), rows), flush=True)
    elif not status:
        directory = escape_controls(shorten_path(get_run().config.directory))
        print(
            f"There are no conversations in {directory}/. `chatscript run FILE` makes them.", file=sys.stderr
        )
    sys.exit(status)
