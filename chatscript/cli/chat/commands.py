"""The chat's slash commands. Each handler takes the session and the text after the command's name."""

import os
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from chatscript.cli.chat import menus, saved_chat
from chatscript.cli.chat.session import ChatSession
from chatscript.cli.options import split_names
from chatscript.core import cost_format
from chatscript.core.history import ASSISTANT_ASIDE, MODEL_ASIDE
from chatscript.core.run import get_run
from chatscript.core.tally import Tally
from chatscript.core.text import truncate_line
from chatscript.errors import ConfigError, format_suggestion
from chatscript.replay import listing
from chatscript.replay.transcript.index import Index
from chatscript.replay.transcript.lines import iter_recorded_entries
from chatscript.tools.assistants import assistants_file

COMMAND_ALIASES = {"swapA": "/assistant", "swapT": "/thread", "tool": "/tools"}
NONE, DEFAULT, NEW = "none", "default", "new"
MAX_RECENT_CHATS = 9
# Piped text is untrusted. Every other command reads or writes a file, grants tools or loads a model.
ALLOWED_WHEN_PIPED = ("/retry", "/undo", "/cost", "/help", "/quit")


class Command(NamedTuple):
    """A slash command's handler, argument syntax, help text and completions."""

    run: Callable[[ChatSession, str], None]
    argument: str
    help: str
    choices: Callable[[], dict[str, str]] = dict  # returns suggested arguments and their descriptions


def handle_input(chat: ChatSession, text: str) -> None:
    """Run `text` as a command, or send it as a message. `/etc/hosts` and multi-line text are messages."""
    command_line = COMMAND_ALIASES.get(text.strip(), text) if chat.is_interactive else text
    if not (match := re.fullmatch(r"(/[a-z]+)(?: +(.*))?", command_line.rstrip())):
        return chat.send_message(re.sub(r"^/(?=/[a-z]+(\s|$))", "", text))
    name, argument = match[1], match[2] or ""
    if name not in COMMANDS:
        hint = format_suggestion(name, COMMANDS) or " /help lists them."
        raise ConfigError(f"There is no command {name}.{hint} To send it as text, begin with //.")
    if argument and not COMMANDS[name].argument:
        raise ConfigError(f"{name} takes no argument. To send it as text, begin with //.")
    if (
        name not in ALLOWED_WHEN_PIPED
        and not os.isatty(0)
        and get_run().config.get_option("approve") is not True
    ):
        raise ConfigError(
            f"{name} was not run, because standard input is not a terminal. If you trust the input, add "
            "--yes. To send it as text, begin with //."
        )
    if name not in ("/help", "/quit"):
        chat.preloader.wait()
    return COMMANDS[name].run(chat, argument)


def get_assistant_choices() -> dict[str, str]:
    return {name: entry.get("system", "") for name, entry in assistants_file.load_entries().items()}


def get_chat_choices() -> dict[str, str]:
    return dict.fromkeys(saved_chat.list_saved_chats(), "")


def get_recent_chats() -> dict[str, str]:
    """Return the first message of each of the most recent saved chats, by name."""
    return {
        name: saved_chat.get_first_message(name) for name in saved_chat.list_saved_chats()[:MAX_RECENT_CHATS]
    }


def get_tool_choices() -> dict[str, str]:
    from chatscript.tools.catalog import list_tools

    return {tool.name: tool.summary for tool in list_tools() if tool.installed and tool.name.isidentifier()}


def get_model_choices() -> dict[str, str]:
    indexes = (index for index, _ in listing.iter_indexes() if isinstance(index, Index))
    models = {
        entry["model"]: "" for index in indexes for entry in index.models_and_servers if "model" in entry
    }
    return models | {"local": "A small model on this machine", DEFAULT: "The assistant's, or the usual one"}


def _require_choice(chat: ChatSession, choices: dict[str, str], question: str) -> str:
    if not (choice := menus.select_from_menu(chat, choices, question)[0]):
        raise menus.Cancelled
    return choice


def _switch_assistant(chat: ChatSession, name: str) -> None:
    assistants = get_assistant_choices()
    if not assistants and not name:
        raise ConfigError("No assistant is saved yet. `chatscript assistants add NAME` saves one.")
    name = name or _require_choice(
        chat, {**assistants, NONE: assistants.get(NONE, "No assistant")}, "Assistant:"
    )
    chat.saved_chat.set_choice(ASSISTANT_ASIDE, "" if name == NONE and name not in assistants else name)
    chat.screen.print_notice(f"Now: {chat.describe_settings()}", "green")


def _switch_chat(chat: ChatSession, name: str) -> None:
    if not name:
        name = _require_choice(
            chat, {NEW: "A new thread"} | get_recent_chats(), "Thread (a number, or any name):"
        )
    name = "" if name == NEW and not listing.find_transcript(name) else name
    # A new thread begins with the current assistant.
    assistant = "" if name and listing.find_transcript(name) else chat.saved_chat.get_choice(ASSISTANT_ASIDE)
    chat.open_chat(name, assistant if assistant in assistants_file.load_entries() else "")


def _set_tools(chat: ChatSession, argument: str) -> None:
    from chatscript.tools.catalog import get_tool

    if not (names := split_names(argument)):
        current_tools = chat.saved_chat.tools
        choices = {
            name: f"(on) {description}" if name in current_tools else description
            for name, description in get_tool_choices().items()
        }
        names = menus.select_from_menu(
            chat, choices | {NONE: "No tools"}, "Tools (such as 1,3):", allow_multiple=True
        )
    if not names:
        raise menus.Cancelled
    names = [name for name in names if name != NONE]
    for name in names:
        get_tool(name)
    recipient = chat.saved_chat.get_choice(ASSISTANT_ASIDE) or "the assistant"
    menus.require_confirmation(chat, f"Give {recipient} {', '.join(names) or 'no tools'}?")
    assistant_name = chat.saved_chat.save_assistant_tools(names)
    chat.tools = []
    chat.screen.print_notice(f"Kept with {assistant_name!r} in {assistants_file.FILE_NAME}.")
    chat.screen.print_notice(f"Now: {chat.describe_settings()}", "green")


def _switch_model(chat: ChatSession, name: str) -> None:
    name = name or _require_choice(chat, get_model_choices(), "Model (a number, or any name):")
    chat.saved_chat.set_choice(MODEL_ASIDE, "" if name == DEFAULT else name)
    chat.screen.print_notice(f"Now: {chat.describe_settings()}", "green")


def _retry_turn(chat: ChatSession, _: str) -> None:
    chat.run_turn(chat.saved_chat.retry_turn)


def _undo_turn(chat: ChatSession, _: str) -> None:
    chat.screen.print_notice(f"Took back: {truncate_line(chat.saved_chat.undo_turn().content)}", "green")


def _fork_chat(chat: ChatSession, name: str) -> None:
    chat.saved_chat = fork = chat.saved_chat.fork(name)
    chat.screen.print_notice(f"Now in {fork.name}, a copy of {fork.forked_from}.", "green")


def _attach_file(chat: ChatSession, path: str) -> None:
    if not path:
        raise ConfigError("Name a file: /attach FILE. Tab completes it.")
    chat.saved_chat.queue_attachments(_parse_path(path))
    file_names = ", ".join(file.name for file in chat.saved_chat.pending_attachments)
    chat.screen.print_notice(f"With your next message: {file_names}", "green")


def _export_script(chat: ChatSession, argument: str) -> None:
    from chatscript.cli.workbench.export.script import export_script

    if not argument:
        raise ConfigError("Name the file to write: /script FILE.py")
    if not chat.saved_chat.line.turn_count or not (
        transcript := listing.find_transcript(chat.saved_chat.name)
    ):
        raise ConfigError("This thread has no saved reply yet, so there is nothing to write.")
    source, path = export_script(transcript, [chat.saved_chat.line]), _parse_path(argument)
    if os.path.lexists(path):
        menus.require_confirmation(chat, f"Replace {path}?")
    try:
        Path(path).write_text(source.rstrip("\n") + "\n", encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None
    chat.screen.print_notice(f"Wrote {path}. `chatscript run` replays it.", "green")


def _parse_path(argument: str) -> str:
    """Return `argument` as a path. A file that is dropped on a terminal arrives shell-quoted."""
    if not os.path.lexists(argument):
        with suppress(ValueError):
            (argument,) = shlex.split(argument, posix=os.name == "posix")
    return os.path.expanduser(argument)


def _print_cost(chat: ChatSession, _: str) -> None:
    chat_tally = Tally(entry.take for entry in iter_recorded_entries([chat.saved_chat.line]) if entry.take)
    for label, tally in (
        ("This thread's replies", chat_tally),
        ("Spent since this chat began", get_run().budget.spent),
    ):
        chat.screen.write(f"{label}: {cost_format.format_tally(tally) if tally.take_count else 'nothing'}\n")


def _print_help(chat: ChatSession, _: str) -> None:
    styler = chat.screen.styler
    for name, command in COMMANDS.items():
        chat.screen.write(f"  {styler(f'{name} {command.argument}'.ljust(20), 'cyan')}{command.help}\n")
    chat.screen.print_notice("  Alt-Enter adds a line, Tab completes, Ctrl-R searches, Ctrl-C stops a reply.")


def _quit_chat(chat: ChatSession, _: str) -> None:
    raise EOFError


COMMANDS = {
    "/assistant": Command(
        _switch_assistant, "[NAME]", "Choose who answers (or: swapA)", get_assistant_choices
    ),
    "/thread": Command(_switch_chat, "[NAME]", "Open or create a thread (or: swapT)", get_chat_choices),
    "/tools": Command(_set_tools, "[A,B]", "Choose the assistant's tools (or: tool)", get_tool_choices),
    "/model": Command(_switch_model, "[NAME]", "Choose this thread's model", get_model_choices),
    "/retry": Command(_retry_turn, "", "Ask for a new take of the last reply"),
    "/undo": Command(_undo_turn, "", "Take back the last message and its reply"),
    "/fork": Command(_fork_chat, "[NAME]", "Continue in a copy of this thread"),
    "/attach": Command(_attach_file, "FILE", "Send a file with the next message"),
    "/script": Command(_export_script, "FILE", "Write this thread as a script that replays"),
    "/cost": Command(_print_cost, "", "Show tokens and dollars"),
    "/help": Command(_print_help, "", "Show these commands"),
    "/quit": Command(_quit_chat, "", "Leave (or: Ctrl-D)"),
}
