import os
import shlex
import sys
from typing import Any

import click

import chatscript
from chatscript.cli import options, pipes
from chatscript.cli.terminal import Styler
from chatscript.errors import ChatscriptError

SECONDS = click.FloatRange(0, min_open=True)
CUES = {"listening": "Listening...", "waiting": "Suspended. To go on, say: {}"}


@click.command("voice")
@click.option("--once", is_flag=True, help="Have one exchange, and end.")
@click.option("--audio", type=click.Path(dir_okay=False), help="Answer this recording, and end.")
@click.option("--name", metavar="NAME", default="voice", show_default=True, help="The conversation's name.")
@click.option("--resume", is_flag=True, help="Continue that conversation from where it was left.")
@click.option("--system", "instructions", metavar="TEXT", help="Instructions, in place of the default ones.")
@click.option("--example", "examples", nargs=2, multiple=True, metavar="Q A", help="An exchange to imitate.")
@click.option("--translate", is_flag=True, help="Put each question into English first.")
@click.option("--language", metavar="CODE", help="What is spoken, such as fr.  [default: detected]")
@click.option("--transcriber", metavar="NAME", help="The transcription model. `local` is Whisper.")
@click.option("--speaker", metavar="NAME", help="A server's speech model.  [default: the system's voice]")
@click.option("--voice", metavar="NAME", help="One of the system's voices, or of the speaker's.")
@click.option("--timeout", type=SECONDS, metavar="S", help="How long to wait for speech.  [default: 5]")
@click.option("--silence", type=SECONDS, metavar="S", help="The quiet that ends a question.  [default: 1.8]")
@click.option("--wake", "wake_phrases", multiple=True, metavar="PHRASE", help="Goes on after a timeout.")
@click.option("--stop", "stop_phrases", multiple=True, metavar="PHRASE", help="Ends the chat.")
@click.option("--respond", metavar="COMMAND", help="A program that reads a question and prints its answer.")
@click.option("--mute", is_flag=True, help="Do not speak.")
@click.option("--quiet", "-q", is_flag=True, help="Do not print the dialogue.")
@click.option("--json", "as_json", is_flag=True, help="Print each exchange as a line of JSON.")
@options.model_option
@options.recording_options
def command(
    once: bool,
    audio: str | None,
    name: str,
    resume: bool,
    respond: str | None,
    mute: bool,
    quiet: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Talk with a model through the microphone.

    After a timeout, say "wake up". To end, say "goodbye" or press Ctrl-C. Code and links are printed, and
    not read aloud.
    """
    pipes.enable_progress_display()
    questions: list[str] = []

    def print_cue(phase: str) -> None:
        if phase in CUES and not quiet:
            wake_phrases = settings["wake_phrases"] or [chatscript.VoiceChat.wake_phrases]
            print(Styler(sys.stderr)(CUES[phase].format(wake_phrases[0]), dim=True), file=sys.stderr)

    chat = chatscript.VoiceChat(
        chatscript.Conversation.resume(name) if resume else chatscript.Conversation(name),
        cue=print_cue,
        on_question=questions.append,
        respond=_split_command(respond) if respond else None,
        speak=not mute,
        on_answer=(lambda exchange: pipes.print_result("", exchange._asdict(), True)) if as_json else None,
        log=not (quiet or as_json),
        **pipes.drop_unset_options(**settings),
    )
    chat.run(once, audio)
    if not questions and (once or audio):
        raise ChatscriptError(f"No speech was heard{f' in {audio}' if audio else ''}.")


def _split_command(command: str) -> list[str]:
    try:
        return shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
    except ValueError as error:
        raise click.BadParameter(f"{error}.", param_hint="--respond") from None
