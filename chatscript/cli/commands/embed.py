import json

import click

import chatscript
from chatscript.cli import options, pipes
from chatscript.errors import ConfigError


@click.command("embed")
@click.argument("texts", metavar="[TEXT]...", nargs=-1)
@click.option("--lines", is_flag=True, help="Take each line of standard input as a text.")
@click.option("--model", metavar="NAME", help="The embedding model. `local` needs no key.")
@pipes.json_option
@options.recording_options
def command(texts: tuple[str, ...], lines: bool, model: str | None, as_json: bool) -> None:
    """Print a vector for each text, one to a line.

    With no TEXT, standard input is one text.
    """
    if texts in ((), ("-",)):
        piped_text = pipes.read_text_input((), "the text")
        texts = tuple(piped_text.replace("\r\n", "\n").split("\n")) if lines else (piped_text,)
    elif lines:
        raise click.UsageError("--lines is for standard input. Each argument is a text already.")
    for number, text in enumerate(texts, 1):
        if not text.strip():  # skipping it would shift the vectors that follow
            raise ConfigError(f"{'Line' if lines else 'Text'} {number} is blank, and so has no vector.")
    pipes.enable_progress_display()
    vectors = chatscript.embed(texts, model)
    if as_json:
        pipes.print_result(
            "", [{"text": t, "vector": v} for t, v in zip(texts, vectors, strict=True)], as_json
        )
    else:
        print(*map(json.dumps, vectors), sep="\n", flush=True)
