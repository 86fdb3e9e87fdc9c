import click

from chatscript.cli import options
from chatscript.cli.terminal import format_count, shorten_path
from chatscript.cli.workbench.references import resolve_reference
from chatscript.cli.workbench.take_selection import pick_take
from chatscript.cli.workbench.takes import find_step_takes
from chatscript.core.text import escape_controls


@click.command("pick")
@options.reference_argument("reference", metavar="NAME:TURN[.STEP]")
@click.argument("take", type=int)
@options.directory_option
def command(reference: str, take: int) -> None:
    """Make a take the current one.

    The transcript is rewritten at once, with the turns that followed that take. Nothing is asked.
    """
    target = resolve_reference(reference)
    previous_take = find_step_takes(target).entry.take
    later_turns = format_count(pick_take(target, take), "turn")
    path = shorten_path(target.transcript.file.path)
    print(escape_controls(f"Take {take} of {target} is current, and {path} has {later_turns} after it."))
    if previous_take and previous_take.scripted:
        print("The script wrote the take before. If it still does, its text wins on the next run.")
    print("Run the script again to update whatever else it builds from that answer.", flush=True)
