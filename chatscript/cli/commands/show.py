import click

from chatscript.cli import options
from chatscript.cli.workbench.export.formats import FORMATS
from chatscript.cli.workbench.references import resolve_reference
from chatscript.core.text import escape_controls


@click.command("show")
@options.reference_argument("name")
@click.option(
    "--format", type=click.Choice(list(FORMATS)), default="text", help="py is a script.  [default: text]"
)
@click.option("--sent", is_flag=True, help="Show what the model was given for NAME:TURN.")
@click.option("--takes", "include_takes", is_flag=True, help="Include discarded takes in --format html.")
@options.directory_option
def command(name: str, format: str, sent: bool, include_takes: bool) -> None:
    """Show a conversation.

    NAME#LINE shows one line of it, NAME:TURN one turn and NAME@K an earlier version. They combine.
    """
    if include_takes and (sent or format != "html"):
        raise click.UsageError("--takes needs --format html, without --sent. See also `chatscript takes`.")
    reference = resolve_reference(name)
    transcript, lines = reference.transcript, list(reference.select_lines().values())
    if sent:
        from chatscript.cli.workbench.sent_requests import format_sent_requests

        document = format_sent_requests(reference, format)
    elif include_takes:
        from chatscript.conversation.html.page import render_page

        document = render_page(transcript, lines, include_takes=True)
    else:
        document = FORMATS[format](transcript, lines)
    print(escape_controls(document), flush=True)  # click handles a broken pipe here, but not at exit
