from typing import Any

import click

import chatscript
from chatscript.cli import options, pipes


@click.command("complete")
@click.argument("words", metavar="[PROMPT]", nargs=-1)
@options.model_option
@click.option("--max-tokens", type=click.IntRange(1), metavar="N", help="Stop after this many tokens.")
@click.option("--temperature", type=float, metavar="T", help="How freely words are drawn.")
@click.option("--stop", multiple=True, metavar="TEXT", help="Stop before this text. May be repeated.")
@pipes.json_option
@options.recording_options
def command(words: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Continue a text.

    With no PROMPT, it is read from standard input.
    """
    prompt = pipes.read_text_input(words, "the prompt")
    pipes.enable_progress_display()
    text = chatscript.complete(prompt, **pipes.drop_unset_options(**settings))
    pipes.print_result(text, {"text": text}, as_json)
