import time
from typing import TYPE_CHECKING

import click

import chatscript
from chatscript.cli import pipes
from chatscript.cli.terminal import format_table

if TYPE_CHECKING:
    from chatscript.endpoints.files import File


@click.group("files")
def command() -> None:
    """Upload, list or delete the files that the server keeps."""


@command.command()
@click.argument("path", metavar="FILE")
@click.option("--purpose", default="user_data", show_default=True, help="Such as batch, vision or evals.")
@pipes.json_option
def upload(path: str, purpose: str, as_json: bool) -> None:
    """Upload a file, and print its id."""
    pipes.enable_progress_display()
    file = chatscript.files.upload(path, purpose)
    pipes.print_result(file.id, file._asdict(), as_json)


@command.command("list")
@click.option("--purpose", help="Only the files with this purpose.")
@pipes.json_option
def list_files(purpose: str | None, as_json: bool) -> None:
    """List the files."""
    pipes.enable_progress_display()
    files = chatscript.files.list(purpose)
    if as_json:
        pipes.print_result("", [file._asdict() for file in files], as_json)
    elif files:
        print(
            format_table(("ID", "BYTES", "CREATED", "PURPOSE", "NAME"), [*map(_format_row, files)]),
            flush=True,
        )


@command.command()
@click.argument("names", metavar="ID_OR_NAME...", nargs=-1, required=True)
@pipes.json_option
def delete(names: tuple[str, ...], as_json: bool) -> None:
    """Delete files, and print their ids. A name must be that of one file only."""
    pipes.enable_progress_display()
    files = chatscript.files.delete(*names)
    pipes.print_result("\n".join(file.id for file in files), [file._asdict() for file in files], as_json)


def _format_row(file: File) -> tuple[str, ...]:
    created = time.strftime("%Y-%m-%d %H:%M", time.localtime(file.created_at))
    return file.id, str(file.size), created, file.purpose, file.name
