"""The chat's input loops: the interactive one continues after an error, and the piped one does not."""

import shlex
import sys
from contextlib import suppress

from chatscript.cli.chat import commands, menus
from chatscript.cli.chat.echo import disable_echo
from chatscript.cli.chat.session import ChatSession
from chatscript.cli.terminal import report_error
from chatscript.errors import ChatscriptError, ModelError
from chatscript.replay import listing


def run_piped_loop(chat: ChatSession) -> None:
    """Handle each line of standard input. An error ends the loop: later lines may depend on the reply."""
    with suppress(EOFError):
        for text_line in sys.stdin.buffer if sys.stdin else ():
            if text_line.strip():
                _handle_input(chat, text_line.decode("utf-8-sig", "replace").rstrip("\r\n"))


def run_interactive_loop(chat: ChatSession) -> None:
    """Prompt for and handle input until Ctrl-D or /quit."""
    from chatscript.cli.chat.prompt import Prompt

    saved_chat = None
    with suppress(EOFError):
        while True:
            if saved_chat is not chat.saved_chat:
                saved_chat = chat.saved_chat
                user_messages = (
                    e.message.content for e in saved_chat.line.entries if e.message.role == "user"
                )
                prompt = Prompt(commands.COMMANDS, user_messages, on_render=chat.preloader.start)
            with suppress(KeyboardInterrupt):
                chat.screen.write("\n")
                _handle_input_and_errors(chat, prompt.read_message(chat.format_status_line()))
    if listing.find_transcript(chat.saved_chat.name):
        chat.screen.print_notice(f"To go on: chatscript chat {shlex.quote(chat.saved_chat.name)}")


def _handle_input(chat: ChatSession, text: str) -> None:
    """Handle `text`, and make a recorded failure's advice name /retry instead of the flags of `run`."""
    try:
        commands.handle_input(chat, text)
    except ModelError as error:
        problem, newline, advice = str(error).rpartition("\n")  # `problem` may quote the model
        advice = advice.replace("run with --retry-failed", "use /retry")
        error.args = (problem + newline + advice.replace("--retry-failed", "/retry"),)
        raise


def _handle_input_and_errors(chat: ChatSession, text: str) -> None:
    try:
        with disable_echo():
            return _handle_input(chat, text)
    except menus.Cancelled:
        return chat.screen.print_notice("Nothing changed.")
    except KeyboardInterrupt:
        chat.screen.print_notice("Stopped.", "yellow")
    except ChatscriptError as error:
        report_error(error)
    if chat.saved_chat.find_interrupted_steps():
        chat.screen.print_notice(
            "The tool calls so far are kept: /retry continues, and a new message follows them."
        )
    elif chat.saved_chat.is_unanswered:
        chat.screen.print_notice("Your message is kept: /retry asks again, and a new one takes its place.")
    return None


def open_from_menu(chat: ChatSession) -> None:
    """Open the saved chat that the user selects from a menu, or a new one with the selected assistant."""
    recent_chats = commands.get_recent_chats()
    assistants = {
        f"new with {name}": (name, description)
        for name, description in commands.get_assistant_choices().items()
    }
    choice = ""
    if recent_chats or assistants:
        choices = {commands.NEW: "A new thread"} | {
            label: description for label, (_, description) in assistants.items()
        }
        choice = menus.select_from_menu(chat, choices | recent_chats, "A number or a name (Enter for new):")[
            0
        ]
        chat.screen.write("\n")
    if choice in assistants:
        chat.open_chat(assistant=assistants[choice][0])
    else:
        chat.open_chat("" if choice == commands.NEW and choice not in recent_chats else choice)
