"""A chat session: the saved chat that is open, and the turns taken in it."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from chatscript.cli.chat.preloading import Preloader
from chatscript.cli.chat.saved_chat import SavedChat
from chatscript.cli.chat.screen import Screen
from chatscript.cli.terminal import format_count, report_error
from chatscript.core.configuration import set_flags
from chatscript.core.history import ASSISTANT_ASIDE, MODEL_ASIDE
from chatscript.core.run import get_run
from chatscript.errors import ConfigError


class ChatSession:
    """The state of one `chat` or `ask` command. `--model` and `tools` apply to each chat that it opens."""

    saved_chat: SavedChat

    def __init__(self, screen: Screen, is_interactive: bool, tools: Sequence[str] = ()) -> None:
        self.screen = screen
        self.is_interactive = is_interactive
        self.preloader = Preloader()
        self.tools = list(tools)
        self._model: str = get_run().config.flags.get("model") or ""
        set_flags({"model": None})  # it becomes a choice, which overrides an assistant's model

    def open_chat(self, name: str = "", assistant: str = "") -> None:
        """Open or create the saved chat `name`, and choose `assistant` if one is given."""
        saved_chat = SavedChat.open(name)
        saved_chat.extra_tools = self.tools[:]
        if assistant:
            saved_chat.set_choice(ASSISTANT_ASIDE, assistant)
        if self._model:
            saved_chat.set_choice(MODEL_ASIDE, self._model)
        self.saved_chat = saved_chat
        if self.is_interactive:
            self._print_introduction()
        elif saved_chat.forked_from:
            self._print_fork_notice()

    def _print_introduction(self) -> None:
        saved_chat, screen = self.saved_chat, self.screen
        state = format_count(saved_chat.line.turn_count, "turn") if saved_chat.messages else "new"
        screen.write(f"{screen.styler(saved_chat.name, bold=True)} {screen.styler(f'({state})', dim=True)}\n")
        try:
            screen.print_notice(self.describe_settings())
        except ConfigError as error:  # a slash command can fix it
            report_error(error)
        screen.print_history(saved_chat.line)
        if saved_chat.forked_from:
            screen.write("\n")
            self._print_fork_notice()
        if not get_run().mode.may_write:
            screen.print_notice(f"Nothing is saved in {get_run().mode} mode.", "yellow")
        if saved_chat.is_unanswered:
            screen.print_notice("That message has no reply. /retry asks for one.", "yellow")

    def _print_fork_notice(self) -> None:
        saved_chat = self.saved_chat
        self.screen.print_notice(
            f"{saved_chat.forked_from} is a script's, so this goes on as {saved_chat.name}.", "yellow"
        )

    def describe_settings(self) -> str:
        """Return the assistant, model, server and tools on one line."""
        settings = self.saved_chat.resolve_settings()
        server = settings.keyed_settings.get("base_url")
        parts = [
            settings.keyed_settings.get("assistant"),
            settings.model + (f" at {server}" if server else ""),
            f"tools: {', '.join(tools)}" if (tools := self.saved_chat.tools) else "",
        ]
        return " | ".join(filter(None, parts))

    def format_status_line(self) -> str:
        """Return the text under the prompt. An error in the settings is left for the next turn to report."""
        with suppress(ConfigError):
            return f"{self.saved_chat.name} | {self.describe_settings()}"
        return self.saved_chat.name

    def send_message(self, text: str, overwrite: bool = False) -> None:
        self.saved_chat.user(text)
        self.run_turn(lambda: self.saved_chat.generate_reply(overwrite))

    def run_turn(self, get_reply: Callable[[], str]) -> None:
        """Call `get_reply` under a spinner, and print the reply."""
        screen, speaker = self.screen, self.saved_chat.get_choice(ASSISTANT_ASIDE)
        if self.is_interactive:
            screen.print_speaker(speaker)
        try:
            screen.start_spinner()
            self.preloader.wait()
            text = get_reply()
        finally:
            screen.stop_spinner()
        screen.print_reply_text(text, self.saved_chat.last.reasoning)
        if self.is_interactive:
            screen.print_reply_details(self.saved_chat.last)
        if self.saved_chat.get_choice(ASSISTANT_ASIDE) != speaker:
            screen.print_notice(f"Now: {self.describe_settings()}", "green")
