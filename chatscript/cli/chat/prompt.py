"""Reads keyboard input, with editing, history and completion."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from prompt_toolkit import PromptSession
from prompt_toolkit.application import get_app
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter, WordCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.styles import Style

from chatscript.core.text import escape_controls
from chatscript.errors import ChatscriptError

if TYPE_CHECKING:
    from chatscript.cli.chat.commands import Command

STYLE = Style.from_dict(
    {
        "prompt": "ansicyan bold",
        "placeholder": "ansibrightblack",
        "bottom-toolbar": "noreverse ansibrightblack",
    }
)
PLACEHOLDER = "A message, or / for commands. Ctrl-D leaves."
KEY_BINDINGS = KeyBindings()


@KEY_BINDINGS.add("enter", filter=~is_searching)
def _submit_input(event: KeyPressEvent) -> None:
    if event.current_buffer.text.strip():
        event.current_buffer.validate_and_handle()


@KEY_BINDINGS.add("escape", "enter")
def _insert_newline(event: KeyPressEvent) -> None:
    event.current_buffer.insert_text("\n")


@KEY_BINDINGS.add("c-c", filter=~is_searching)
def _clear_input(event: KeyPressEvent) -> None:
    """Move the input into the history, without ending the chat."""
    event.current_buffer.reset(append_to_history=True)


class CommandCompleter(Completer):
    """Completes slash commands and their arguments."""

    def __init__(self, commands: Mapping[str, Command]) -> None:
        self._commands = commands

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        name, space, argument = document.text_before_cursor.partition(" ")
        if not space:
            descriptions = {name: command.help for name, command in self._commands.items()}
            yield from _complete_prefix(descriptions, name) if name else ()
        elif (command := self._commands.get(name)) and complete_event.completion_requested:
            if command.argument == "FILE":
                yield from PathCompleter(expanduser=True).get_completions(Document(argument), complete_event)
            with suppress(ChatscriptError):  # running the command reports the error
                yield from _complete_prefix(command.choices(), re.split(r", *", argument)[-1])


def _complete_prefix(descriptions: Mapping[str, str], prefix: str) -> Iterator[Completion]:
    for name, description in descriptions.items():
        if name.startswith(prefix) and name.isprintable():
            yield Completion(name, -len(prefix), display_meta=escape_controls(description.partition("\n")[0]))


class Prompt:
    """The message prompt. Its history is only `user_messages`, so `cache forget` leaves no copy behind."""

    def __init__(
        self, commands: Mapping[str, Command], user_messages: Iterable[str], on_render: Callable[[], None]
    ) -> None:
        self._reader: PromptSession[str] = PromptSession(
            [("class:prompt", "> ")],
            multiline=True,
            prompt_continuation="  ",
            history=InMemoryHistory(list(user_messages)),
            completer=CommandCompleter(commands),
            # prompt_toolkit reserves rows for the completion menu while this is true.
            complete_while_typing=Condition(lambda: get_app().current_buffer.text.startswith("/")),
            key_bindings=KEY_BINDINGS,
            style=STYLE,
            enable_suspend=True,
        )
        self._reader.app.after_render += lambda _: on_render()

    def read_message(self, status: str) -> str:
        return self._reader.prompt(
            bottom_toolbar=escape_controls(status),
            placeholder=lambda: [] if get_app().is_done else [("class:placeholder", PLACEHOLDER)],
        )


def read_answer(question: str, names: list[str]) -> str:
    reader: PromptSession[str] = PromptSession(
        [("class:prompt", f"{escape_controls(question)} ")],
        completer=WordCompleter([name for name in names if name.isprintable()]),
        complete_while_typing=False,
        reserve_space_for_menu=0,
        style=STYLE,
    )
    return reader.prompt()
