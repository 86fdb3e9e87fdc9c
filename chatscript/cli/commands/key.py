import sys
from typing import NamedTuple

import click

from chatscript.cli import pipes
from chatscript.cli.terminal import print_warning
from chatscript.core import config
from chatscript.core.run import get_run
from chatscript.core.settings import Settings
from chatscript.errors import ConfigError

API_KEY_VARIABLE = config.SETTING_VARIABLES["api_key"]


class KeyStatus(NamedTuple):
    """The API key in use, where it is configured, and the server that receives it."""

    key: str | None  # masked
    source: str | None
    server: str

    def __str__(self) -> str:
        if self.key:
            return f"{self.key} from {self.source} goes to {self.server}"
        hint = (
            f" ({API_KEY_VARIABLE} is for another server)"
            if "api_key" in get_run().config.get_environment_layer()
            else ""
        )
        return f"No key goes to {self.server}{hint}"


@click.group("key")
def command() -> None:
    """Save, show or delete the API key in openai.json."""


@command.command("set", context_settings={"allow_extra_args": True})
@pipes.json_option
@click.pass_context
def set_key(ctx: click.Context, as_json: bool) -> None:
    """Ask for the key without echo, or read it from a pipe.

    Only its owner can read the file, and git is told to ignore it.
    """
    from chatscript.cli import key_file

    if ctx.args:  # click's own error message would print the API key
        ctx.fail("The key is no argument, since a shell keeps those. Type it at the prompt, or pipe it in.")
    server = _get_key_status().server
    if sys.stdin and sys.stdin.isatty():
        key = click.prompt(f"API key for {server}", hide_input=True, err=True).strip()
    else:
        key = pipes.read_text_input((), "the key").strip()
    if not key or " " in key or not (key.isascii() and key.isprintable()) or key.startswith("<<"):
        raise ConfigError("That is not a key, which is one word of ASCII characters. Nothing was saved.")
    if key_file.add_to_gitignore():
        print("Added openai.json to .gitignore.", file=sys.stderr)
    key_file.save_key(key)
    if key_file.is_tracked():
        print_warning("git tracks openai.json, so it would commit the key. Run: git rm --cached openai.json")
    _print_key_status(as_json)


@command.command()
@pipes.json_option
def show(as_json: bool) -> None:
    """Show the key masked, with its source and its server."""
    if not (status := _get_key_status()).key:
        raise ConfigError(f"{status}. `chatscript key set` saves one.")
    _print_key_status(as_json)


@command.command()
@pipes.json_option
def delete(as_json: bool) -> None:
    """Remove the key, and show which one is used from now on."""
    from chatscript.cli import key_file

    if _get_key_status().source != "openai.json":
        raise ConfigError(f"There is no key in {get_run().config.file_path}. {_get_key_status()}.")
    key_file.save_key(None)
    _print_key_status(as_json)


def _get_key_status() -> KeyStatus:
    settings = Settings([], {})
    if not (key := settings.get_credential("api_key")):
        return KeyStatus(None, None, settings.server.public_url)
    _, file_layer, _ = get_run().config.get_layers()
    masked = f"{key[:3]}...{key[-4:]}" if len(key) >= 20 else "***"
    return KeyStatus(
        masked, "openai.json" if "api_key" in file_layer else API_KEY_VARIABLE, settings.server.public_url
    )


def _print_key_status(as_json: bool) -> None:
    status = _get_key_status()
    pipes.print_result(str(status), status._asdict(), as_json)
