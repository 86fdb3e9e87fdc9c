"""The `chatscript` command. Each subcommand has a module, imported only when it is used."""

import gc
import io
import sys
from importlib import import_module
from typing import Any

import click

from chatscript.cli.terminal import report_error
from chatscript.errors import ChatscriptError, format_suggestion

SECTIONS = {
    "Run a script": ["run"],
    "Review its conversations": ["list", "show", "diff", "log", "takes", "pick"],
    "Chat": ["chat", "ask", "voice", "assistants", "tools"],
    "Call the other endpoints": ["complete", "image", "moderate", "embed", "transcribe", "speak", "files"],
    "Set up and tidy": ["key", "cache", "memory"],
}
COMMANDS = [name for names in SECTIONS.values() for name in names]


class LazyCommandGroup(click.Group):
    """Imports subcommands on demand, and converts chatscript's errors to exit statuses."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            hint = f" Try `chatscript run {cmd_name}`." if cmd_name.endswith(".py") else ""
            ctx.fail(f"There is no command {cmd_name!r}.{hint or format_suggestion(cmd_name, COMMANDS)}")
        command: click.Command = import_module(f"chatscript.cli.commands.{cmd_name}").command
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            ctx.fail(f"No such option {error.option_name!r} here. A command's options go after its name.")

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            commands = {name: self.get_command(ctx, name) for name in names}
            rows = [(f"{n:10}", command.get_short_help_str(66)) for n, command in commands.items() if command]
            with formatter.section(title):
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ChatscriptError as error:
            sys.exit(report_error(error))
        except KeyboardInterrupt:
            sys.exit(130)


@click.group(cls=LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="chatscript")
@click.pass_context
def cli(ctx: click.Context) -> None:
    """Write model conversations as plain Python. Reruns replay, and an edit pays only for what it changed."""
    gc.freeze()  # every module is imported by now, including the subcommand's
    gc.set_threshold(20_000)
    gc.enable()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A terminal decodes in the locale's encoding. A script keeps Python's error handler.
            stream.reconfigure(
                encoding=stream.encoding if stream.isatty() else "utf-8",
                errors=stream.errors if ctx.invoked_subcommand == "run" else "backslashreplace",
            )
