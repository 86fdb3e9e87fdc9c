"""Numbered menus and confirmation prompts, which need a terminal."""

from collections.abc import Mapping

from chatscript.cli.chat.session import ChatSession
from chatscript.cli.options import split_names
from chatscript.core.run import get_run
from chatscript.core.text import truncate_line
from chatscript.errors import ConfigError


class Cancelled(Exception):
    """The user selected nothing."""


def select_from_menu(
    chat: ChatSession, choices: Mapping[str, str], question: str, allow_multiple: bool = False
) -> list[str]:
    """Print `choices` (names and descriptions), and return the names that are entered or chosen by number."""
    from shutil import get_terminal_size

    if not chat.is_interactive:
        raise ConfigError("A menu needs a terminal. Put the choice after the command.")
    styler, names = chat.screen.styler, list(choices)
    width = min(max(map(len, names), default=0), 32)
    description_width = max(10, get_terminal_size().columns - width - 8)
    for number, name in enumerate(names, 1):
        description = styler(truncate_line(choices[name], description_width), dim=True)
        chat.screen.write(f"{styler(f'{number:3}', 'cyan')}  {styler(name.ljust(width))}  {description}\n")
    while True:
        answer = _read_answer_or_cancel(question, names)
        words = split_names(answer) if allow_multiple else [answer]
        names_by_number = {str(number): name for number, name in enumerate(names, 1)}
        if not any(word.isdecimal() and word not in names_by_number for word in words):
            return [names_by_number.get(word, word) for word in words]
        chat.screen.print_notice(f"The numbers go from 1 to {len(names)}.", "yellow")


def require_confirmation(chat: ChatSession, question: str) -> None:
    """Raise unless the user answers yes to `question`. Piped input is untrusted, so it needs `--yes`."""
    if not chat.is_interactive:
        if get_run().config.get_option("approve") is not True:
            raise ConfigError(f"{question} There is no one to ask. Allow it with --yes.")
    elif _read_answer_or_cancel(f"{question} [y/N]", []).lower() not in ("y", "yes"):
        raise Cancelled


def _read_answer_or_cancel(question: str, names: list[str]) -> str:
    from chatscript.cli.chat.prompt import read_answer

    try:
        return read_answer(question, names).strip()
    except EOFError, KeyboardInterrupt:
        raise Cancelled from None
