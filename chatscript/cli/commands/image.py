from typing import Any

import click

import chatscript
from chatscript.cli import options, pipes


@click.command("image")
@click.argument("words", metavar="[PROMPT]", nargs=-1)
@click.option("--source", multiple=True, metavar="FILE", help="An image to edit or vary. May be repeated.")
@click.option("--mask", metavar="FILE", help="A PNG that is transparent where the source is to change.")
@click.option("--count", "-n", type=int, metavar="N", help="How many to make, up to 10.")
@click.option("--size", metavar="WxH", help="Such as 1024x1024 or 1536x1024.")
@click.option("--quality", metavar="LEVEL", help="Such as low, medium or high.")
@click.option("--model", metavar="NAME", help="The image model.")
@pipes.json_option
@options.recording_options
def command(words: tuple[str, ...], source: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Generate, edit or vary an image, and print its path.

    A source with no PROMPT is varied. With neither, the prompt is read from standard input; `-` as the
    prompt or as a source reads that instead.
    """
    prompt = pipes.read_text_input(words, "the prompt") if words or not source else None
    sources = [pipes.read_stdin("the source") if name == "-" else name for name in source]
    pipes.enable_progress_display()
    paths = [*map(str, chatscript.image(prompt, source=sources, **pipes.drop_unset_options(**settings)))]
    pipes.print_result("\n".join(paths), {"paths": paths}, as_json)
