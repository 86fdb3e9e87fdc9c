import sys

import click

from chatscript.cli import options
from chatscript.cli.terminal import format_table
from chatscript.core.text import escape_controls, truncate_line
from chatscript.errors import ConfigError
from chatscript.memory.from_yaml import get_key_path
from chatscript.replay import safe_yaml
from chatscript.tools.assistants import assistants_file


@click.group("assistants", invoke_without_command=True)
@click.pass_context
def command(ctx: click.Context) -> None:
    """List, add and remove the assistants in assistants.yaml."""
    if not ctx.invoked_subcommand:
        ctx.invoke(list_assistants)


@command.command("list")
def list_assistants() -> None:
    """List the saved assistants."""
    rows = [
        (
            name,
            entry.get("model", "default"),
            ", ".join(entry.get("tools", "-")),
            ", ".join(get_key_path(item)[0] for item in entry.get("memory", "-")),
            truncate_line(entry.get("system", "")),
        )
        for name, entry in assistants_file.load_entries().items()
    ]
    if rows:
        print(format_table(("NAME", "MODEL", "TOOLS", "MEMORY", "INSTRUCTIONS"), rows), flush=True)
    else:
        print("There are no assistants. `chatscript assistants add NAME` saves one.", file=sys.stderr)


@command.command()
@click.argument("name")
@click.option("--system", metavar="TEXT", help="Its instructions.")
@click.option("--model", metavar="NAME", help="Its model.")
@options.tools_option("Its tools. `chatscript tools` lists them.")
@click.option("--memory", metavar="KIND[=VALUE]", multiple=True, help="Such as window=20 or knowledge=docs/.")
@click.option("--set", "settings", metavar="NAME=VALUE", multiple=True, help="Such as temperature=0.2.")
@click.option("--replace", is_flag=True, help="Replace an assistant of the same name.")
def add(
    name: str,
    system: str | None,
    model: str | None,
    tools: list[str],
    memory: tuple[str, ...],
    settings: tuple[str, ...],
    replace: bool,
) -> None:
    """Save an assistant."""
    if name in assistants_file.load_entries() and not replace:
        raise ConfigError(
            f"There is an assistant {name!r} already. Edit {assistants_file.FILE_NAME}, or add --replace."
        )
    if malformed := [setting for setting in settings if "=" not in setting]:
        raise ConfigError(f"--set takes NAME=VALUE, such as temperature=0.2; not {malformed[0][:20]!r}.")
    entry = {"system": system, "model": model} | dict(map(_parse_assignment, settings))
    entry.setdefault("tools", tools)
    entry.setdefault("memory", [dict([_parse_assignment(item)]) if "=" in item else item for item in memory])
    assistants_file.build_assistant(name, entry)  # validates the entry, so that a misspelt tool is not saved
    assistants_file.save_entry(name, entry)
    print(escape_controls(f"Saved {name!r} in {assistants_file.FILE_NAME}."), file=sys.stderr)


@command.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove an assistant. Its conversations stay."""
    assistants_file.remove_entry(name)
    print(escape_controls(f"Removed {name!r} from {assistants_file.FILE_NAME}."), file=sys.stderr)


def _parse_assignment(assignment: str) -> tuple[str, object]:
    """Split `NAME=VALUE`, and parse the value as YAML."""
    name, _, value = assignment.partition("=")
    try:
        return name, safe_yaml.load_yaml(value.encode(errors="surrogateescape"))
    except safe_yaml.InvalidYaml as error:
        raise ConfigError(f"Cannot read the value of {name!r} as YAML: {error}.") from None
