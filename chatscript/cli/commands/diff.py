import sys

import click

from chatscript.cli import options
from chatscript.cli.terminal import Styler
from chatscript.cli.workbench.comparison import compare_lines, compare_with_previous
from chatscript.cli.workbench.references import resolve_reference
from chatscript.core.diffing import DiffChunk, format_diff_chunk

COLOURS = {"-": "red", "+": "green"}


@click.command("diff")
@options.reference_argument("first", metavar="NAME")
@options.reference_argument("second", metavar="[OTHER]", required=False)
@options.directory_option
def command(first: str, second: str | None) -> None:
    """Show how prompts, settings and answers changed, turn by turn.

    NAME alone is compared with its version before. Otherwise compare any two conversations, versions,
    lines or turns: `diff poet@1 poet@3`, `diff poet grim`.
    """
    if second is None:
        old, new, changes = compare_with_previous(resolve_reference(first))
    else:
        old, new = resolve_reference(first), resolve_reference(second)
        changes = compare_lines(old.select_lines(), new.select_lines())
    styler, has_several_lines = Styler(sys.stdout), len(old.lines) > 1 or len(new.lines) > 1
    text_lines = []
    for change in changes:
        heading = (
            f"line {change.line}, " if has_several_lines else ""
        ) + f"turn {change.turn} {change.action}"
        text_lines += ["", styler(heading, "cyan", bold=True)]
        for label, chunks in change.parts:
            text = "".join(_style_chunk(chunk, styler) for chunk in chunks).replace("\n", "\n    ")
            text_lines.append(f"  {styler(f'{label}:', bold=True)} {text}")
    header = [styler(f"--- {old}", "red"), styler(f"+++ {new}", "green")]
    print("\n".join([*header, *(text_lines or ["", "No difference."])]), flush=True)


def _style_chunk(chunk: DiffChunk, styler: Styler) -> str:
    sign, text = chunk
    is_colour_enough = styler.uses_colour and text.strip()  # colour does not show changed whitespace
    return styler(text if is_colour_enough else format_diff_chunk(sign, text), COLOURS.get(sign))
