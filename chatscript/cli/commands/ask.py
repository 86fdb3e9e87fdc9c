import os
import sys
import time
from contextlib import suppress

import click

from chatscript.cli import options, pipes
from chatscript.core import config
from chatscript.core.configuration import set_flags
from chatscript.core.run import get_run


@click.command("ask")
@click.argument("question", nargs=-1)
@click.option("--system", metavar="TEXT", help="Instructions for the model.")
@click.option("--thread", metavar="NAME", shell_complete=options.complete_name, help="Continue this thread.")
@click.option(
    "--attach", metavar="FILE", multiple=True, type=click.Path(), help="Send a file. May be repeated."
)
@click.option("--json", "as_json", is_flag=True, help="Print the reply with its model, usage and cost.")
@options.conversation_options
def command(
    question: tuple[str, ...], system: str | None, thread: str | None, attach: tuple[str, ...], as_json: bool
) -> None:
    """Ask one question without replay, and print only the reply.

    Standard input, unless it is a terminal, is added to QUESTION. With no --thread and no --dir, the
    exchange is kept in ~/.local/state/chatscript.
    """
    from chatscript.cli.chat.screen import Screen
    from chatscript.cli.chat.session import ChatSession

    piped_text = "" if not sys.stdin or sys.stdin.isatty() else pipes.read_text_input((), "a question")
    argument_text = "" if question == ("-",) else " ".join(question)
    if not (text := "\n\n".join(part for part in (argument_text, piped_text) if part.strip())):
        raise click.UsageError("Give a question, as an argument or on standard input.")
    chat = ChatSession(Screen(plain=as_json), is_interactive=False)
    chat.open_chat(thread or _prepare_new_chat())
    chat.saved_chat.queue_attachments(attach)
    if system and ("system", system) not in (message[:2] for message in chat.saved_chat.messages):
        chat.saved_chat.system(system)
    if not as_json:
        return chat.send_message(text, overwrite=True)
    chat.saved_chat.user(text)
    chat.saved_chat.generate_reply(overwrite=True)
    reply = chat.saved_chat.last
    fields = {name: getattr(reply, name) for name in ("text", "model", "finish_reason", "cost")}
    usage = reply.usage and reply.usage._asdict()
    return pipes.print_result(reply.text, fields | {"usage": usage, "thread": chat.saved_chat.name}, as_json)


def _prepare_new_chat() -> str:
    """Return a unique chat name, since one shared transcript would grow slow to save.

    Unless a directory is configured, switch to the user's state directory.
    """
    if not get_run().config.chosen_directory:
        set_flags({"dir": config.get_state_directory()})
        with suppress(OSError):  # saving the transcript reports the same error
            os.makedirs(get_run().config.directory, mode=0o700, exist_ok=True)
    return f"ask/{time.strftime('%Y-%m-%d/%H%M%S')}-{os.urandom(4).hex()}"
