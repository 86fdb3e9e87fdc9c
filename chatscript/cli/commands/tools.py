import sys

import click

from chatscript.cli.terminal import format_table
from chatscript.tools.catalog import list_tools


@click.command("tools")
def command() -> None:
    """List the built-in tools, and those saved under tools/."""
    tools = list_tools()
    rows = [
        (
            tool.name,
            "saved" if tool.saved else "built in" if tool.installed else "not installed",
            "yes" if tool.needs_confirmation else "no",
            tool.summary,
        )
        for tool in tools
    ]
    print(format_table(("NAME", "STATUS", "CONFIRMS", "WHAT IT DOES"), rows), flush=True)
    if not all(tool.installed for tool in tools):
        from chatscript.core.extras import build_install_command

        print(f"Install the rest with:\n  {build_install_command('tools')}", file=sys.stderr)
