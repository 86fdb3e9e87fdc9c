import sys
from textwrap import indent

import click

from chatscript.cli import options
from chatscript.cli.terminal import Styler, format_count
from chatscript.cli.workbench.references import resolve_reference
from chatscript.cli.workbench.takes import find_step_takes
from chatscript.core import cost_format
from chatscript.core.history import format_message_body
from chatscript.core.messages import Message, Take


@click.command("takes")
@options.reference_argument("reference", metavar="NAME:TURN[.STEP]")
@options.directory_option
def command(reference: str) -> None:
    """Show every answer recorded for a turn.

    `run --redo NAME:TURN` adds one, and `pick` chooses among them.
    """
    choice, styler = find_step_takes(resolve_reference(reference)), Styler(sys.stdout)
    blocks = [styler(f"{choice.reference} has {format_count(len(choice.takes), 'take')}", bold=True)]
    for i, take in enumerate(choice.takes):
        heading = styler(f"* take {i + 1} (current)", "green") if i == choice.current else f"  take {i + 1}"
        body = format_message_body(Message("assistant", take.text, take.calls))
        blocks.append(f"{heading}  {styler(_describe_take(take), dim=True)}\n{indent(styler(body), '    ')}")
    print("\n\n".join(blocks), flush=True)


def _describe_take(take: Take) -> str:
    parts = [take.source]
    if take.source == "model":
        parts = [
            f"model {take.model or 'unknown'}",
            cost_format.format_usage(take.usage),
            cost_format.format_dollars(take.cost),
        ]
    return ", ".join(parts if take.finish == "stop" else [*parts, f"ended by {take.finish}"])
