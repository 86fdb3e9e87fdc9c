import click

import chatscript
from chatscript.cli import options, pipes


@click.command("transcribe")
@click.argument("file", type=click.Path(allow_dash=True))
@click.option("--translate", is_flag=True, help="Give the words in English.")
@click.option("--language", metavar="CODE", help="What is spoken, such as fr.  [default: detected]")
@click.option("--model", metavar="NAME", help="The transcription model. `local` is Whisper on this machine.")
@pipes.json_option
@options.recording_options
def command(file: str, translate: bool, language: str | None, model: str | None, as_json: bool) -> None:
    """Print the words in a recording.

    With - as the FILE, it is read from standard input.
    """
    source = pipes.read_stdin("the recording") if file == "-" else file
    pipes.enable_progress_display()
    text = chatscript.transcribe(source, translate, language, model=model)
    pipes.print_result(text, {"text": text}, as_json)
