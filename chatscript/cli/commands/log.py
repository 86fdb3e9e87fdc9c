import time

import click

from chatscript.cli import options
from chatscript.cli.terminal import format_table
from chatscript.cli.workbench.references import resolve_reference


@click.command("log")
@options.reference_argument("name")
@options.directory_option
def command(name: str) -> None:
    """List a transcript's versions, latest first.

    NEW counts the recordings that the version listed below does not have.
    """
    reference = resolve_reference(name)
    rows = []
    previous_references: set[str] = set()
    file = reference.transcript.file
    for number in file.list_version_numbers():
        if version := file.versions.get_summary(number):
            references = version.take_references
            timestamp = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(version.time))
            counts = (version.line_count, len(references), len(references - previous_references))
            rows.append((f"{reference.name}@{number}", timestamp, *map(str, counts), version.cause))
            previous_references = references
    print(format_table(("VERSION", "WHEN", "LINES", "RECORDINGS", "NEW", "MADE BY"), rows[::-1]), flush=True)
