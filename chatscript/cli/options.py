"""Options that several commands share. Those that configure the run are applied as they are parsed."""

import re
from collections.abc import Callable
from typing import Any

import click

from chatscript.core.configuration import set_flags
from chatscript.core.run import get_run

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")


def _create_config_option[F: Callable[..., Any]](*names: str, **settings: Any) -> Callable[[F], F]:
    """Return a click option that sets the run's flag of the same name."""

    def store_flag(ctx: click.Context, parameter: click.Parameter, value: object) -> None:
        if value is not None:
            set_flags({str(parameter.name): value})

    return click.option(*names, callback=store_flag, expose_value=False, **settings)


def _create_mode_option[F: Callable[..., Any]](mode: str, *names: str, help: str) -> Callable[[F], F]:
    """Return the option `--MODE`. `--offline` overrides any other mode, and two other modes conflict."""

    def store_mode(ctx: click.Context, parameter: click.Parameter, value: bool) -> None:
        if value:
            previous_mode = get_run().config.flags.get("mode")
            if previous_mode and "offline" not in (previous_mode, mode):
                ctx.fail(f"--{previous_mode} and --{mode} cannot go together.")
            set_flags({"mode": "offline" if previous_mode == "offline" else mode})

    return click.option(f"--{mode}", *names, is_flag=True, callback=store_mode, expose_value=False, help=help)


def directory_option[F: Callable[..., Any]](command: F) -> F:
    help = "Where transcripts and the cache are kept.  [default: conversations]"
    return _create_config_option("--dir", type=click.Path(file_okay=False), is_eager=True, help=help)(command)


def complete_name(ctx: click.Context, parameter: click.Parameter, prefix: str) -> list[str]:
    """Return the conversation names that start with `prefix`, except those that a shell needs quoted."""
    from chatscript.replay.listing import list_names

    return [name for name in list_names() if name.startswith(prefix) and re.fullmatch(r"\w[\w./+@:-]*", name)]


def reference_argument[F: Callable[..., Any]](name: str, **settings: Any) -> Callable[[F], F]:
    """Return a click argument that completes conversation names."""
    return click.argument(name, shell_complete=complete_name, **settings)


def model_option[F: Callable[..., Any]](command: F) -> F:
    help = "The model, where a script names none. `local` needs no key."
    return _create_config_option("--model", metavar="NAME", help=help)(command)


def split_names(text: str) -> list[str]:
    """Return the distinct names in `text`, which commas or spaces separate."""
    return list(dict.fromkeys(text.replace(",", " ").split()))


def tools_option[F: Callable[..., Any]](help: str) -> Callable[[F], F]:
    def split_values(ctx: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> list[str]:
        return split_names(",".join(values))

    return click.option("--tools", metavar="A,B", multiple=True, callback=split_values, help=help)


def recording_options[F: Callable[..., Any]](command: F) -> F:
    """Add the mode, budget, rate limit and directory options to a `command` whose results are recorded."""
    options: list[Callable[[F], F]] = [
        _create_mode_option("offline", help="Ask nothing: stop at the first reply that is not recorded."),
        _create_mode_option("overwrite", "-f", help="Ask everything again. The earlier replies are kept."),
        _create_mode_option("live", help="Replay nothing and record nothing."),
        _create_config_option(
            "--max-cost", type=float, metavar="USD", help="Make no request once this much is spent."
        ),
        _create_config_option(
            "--max-requests", type=int, metavar="N", help="Make at most this many requests."
        ),
        _create_config_option(
            "--rpm", type=float, metavar="N", help="Start at most this many requests a minute on a server."
        ),
        _create_config_option(
            "--tpm", type=float, metavar="N", help="Use at most this many tokens a minute on a server."
        ),
        directory_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


def conversation_options[F: Callable[..., Any]](command: F) -> F:
    """Add the recording, model, tool and retry options to a `command` that may run a conversation."""
    help = "Allow tool calls that would ask first."
    approve = _create_config_option("approve", "--yes", "-y", flag_value=True, default=None, help=help)
    help = "Run every tool that lacks replay=True, or replay every recorded result.  [default: run online]"
    run_tools = _create_config_option("run_tools", "--run-tools/--replay-tools", default=None, help=help)
    help = "Ask again for recorded failures, such as refusals and replies that fit no schema."
    retry_failed = _create_config_option("--retry-failed", flag_value=True, default=None, help=help)
    return model_option(recording_options(approve(run_tools(retry_failed(command)))))
