import click

import chatscript
from chatscript.cli import options, pipes


@click.command("moderate")
@click.argument("words", metavar="[TEXT]", nargs=-1)
@click.option("--image", metavar="FILE", help="An image to judge, alone or with the text.")
@click.option("--phrase", metavar="TEXT", help="What to print for flagged input.")
@click.option("--explain", is_flag=True, help="Print why it was flagged, after the phrase if there is one.")
@click.option("--model", metavar="NAME", help="The moderation model.")
@pipes.json_option
@options.recording_options
def command(
    words: tuple[str, ...],
    image: str | None,
    phrase: str | None,
    explain: bool,
    model: str | None,
    as_json: bool,
) -> None:
    """Pass clean input through, and replace what is flagged.

    With no TEXT and no image, the text is read from standard input. A clean image alone prints its path.
    Being flagged is no failure, so the exit status is 0 either way.
    """
    text = pipes.read_text_input(words, "the text") if words or image is None else None
    pipes.enable_progress_display()
    verdict = chatscript.moderate(text, image=image, model=model)
    if not verdict.flagged:
        output_text = str(image) if text is None else text
    elif explain:
        output_text = f"{phrase} {verdict.reason}" if phrase else verdict.reason
    else:
        output_text = "That was flagged by moderation." if phrase is None else phrase
    pipes.print_result(output_text, {**vars(verdict), "reason": verdict.reason, "text": output_text}, as_json)
