import atexit
import os
import sys

import click

from chatscript.cli import options
from chatscript.cli.script import run_script
from chatscript.cli.terminal import print_warning
from chatscript.core.run import get_run


class RunCommand(click.Command):
    """A command that explains `--` when it is given an unknown option."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            ctx.fail(f"{error.format_message()}\nA script's own options go after `--`.")


@click.command("run", cls=RunCommand)
@click.argument("file", type=click.Path(exists=True, dir_okay=False))
@click.argument("args", nargs=-1, type=click.UNPROCESSED, metavar="[-- ARGS]...")
@options.conversation_options
@click.option("--watch", is_flag=True, help="Run again on every save. With no budget, ask before paying.")
@click.option(
    "--redo",
    multiple=True,
    metavar="NAME[:TURN[.STEP]]",
    shell_complete=options.complete_name,
    help="Ask one step, one turn, one conversation or one `once` value again. May be repeated.",
)
@click.option("--quiet", "-q", is_flag=True, help="Show only the script's own output, warnings and errors.")
def command(file: str, args: tuple[str, ...], watch: bool, redo: tuple[str, ...], quiet: bool) -> None:
    """Run a script, replaying every reply that is recorded.

    FILE runs as `python FILE ARGS` would, with Conversation already defined. The exit status is the
    script's, or 2 for wrong usage or settings, 3 for a stop rather than spend, and 130 for Ctrl-C.
    """
    _ = get_run().mode  # a misspelt CHATSCRIPT_MODE is refused before the script does anything
    _warn_if_wrong_directory(file)
    for reference in redo:
        _register_redo(reference, watch)
    status = run_script(file, list(args), quiet, watch)
    if status == 130:  # Ctrl-C
        from chatscript.replay.overwrite_journal import OverwriteJournal

        get_run().get_component(OverwriteJournal).is_interrupted = True
    sys.exit(status)


def _warn_if_wrong_directory(file: str) -> None:
    """Warn if the recordings are near `file` and not in the working directory: the run would pay again."""
    if (
        get_run().config.chosen_directory
        or not get_run().mode.may_read
        or os.path.exists(get_run().config.directory)
    ):
        return
    script_directory = os.path.dirname(os.path.abspath(file))
    for directory in (script_directory, os.path.dirname(script_directory)):
        if os.path.isdir(os.path.join(directory, "conversations")):
            print_warning(
                f"there is no conversations/ here. To replay the one in {directory}, run from that directory."
            )
            return


def _register_redo(reference: str, watch: bool) -> None:
    """Add `reference` to the run's redo targets, and warn at exit if the run did not reach it."""
    from chatscript.cli.workbench.redo_reference import Redo

    redo, parent_pid = Redo(reference), os.getpid()

    @atexit.register  # registered before the run's handler, so it runs after it
    def warn_if_unreached() -> None:
        # A watcher forks for each run, and only the first redoes.
        is_run = (os.getpid() == parent_pid) != watch
        if is_run and get_run().config.redo_targets and not redo.is_reached:
            print_warning(f"this run never reached {redo.reference}, so --redo did not ask it again.")
