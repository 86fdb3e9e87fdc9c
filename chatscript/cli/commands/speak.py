import click

import chatscript
from chatscript.cli import options, pipes


@click.command("speak")
@click.argument("words", metavar="[TEXT]", nargs=-1)
@click.option("--to", "-o", type=click.Path(dir_okay=False), help="Write this file, and print its path.")
@click.option("--markdown", is_flag=True, help="Leave out markup, and print code and links instead.")
@click.option("--voice", metavar="NAME", help="One of the system's voices, or of the model's.")
@click.option("--model", metavar="NAME", help="A server's speech model.  [default: the system's voice]")
@pipes.json_option
@options.recording_options
def command(
    words: tuple[str, ...],
    to: str | None,
    markdown: bool,
    voice: str | None,
    model: str | None,
    as_json: bool,
) -> None:
    """Say a text aloud, or into a file.

    With no TEXT, it is read from standard input.
    """
    source = pipes.read_text_input(words, "the text")
    pipes.enable_progress_display()
    text, code, links = chatscript.speakable(source) if markdown else (source, [], [])
    is_print_only = not text and (code or links) and not to
    path = None if is_print_only else chatscript.speak(text, to, voice, model=model)
    text_lines = [str(path)] if path else [*code, *links]
    if text_lines or as_json:
        data = {"path": path and str(path), "text": text, "code": code, "links": links}
        pipes.print_result("\n".join(text_lines), data, as_json)
