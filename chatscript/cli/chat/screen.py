"""A chat's output: a run's display, without the turn labels and miss reasons that only a script needs."""

import sys

from chatscript.cli import pipes
from chatscript.cli.display import Display
from chatscript.cli.terminal import format_count, install_warning_formatter, is_terminal
from chatscript.conversation.toolcalls.tool_context import tool_context
from chatscript.core import cost_format, events
from chatscript.core.messages import Entry, Reply
from chatscript.core.run import get_run
from chatscript.core.text import escape_controls
from chatscript.replay.transcript.lines import Line

MAX_HISTORY_TURNS = 10
_CHANGED_RESULT_PREFIX = "the result of tool "  # starts the miss reason that holds the result's diff


class Screen(Display):
    """Prints replies to standard output and the rest to standard error. It redraws if both are terminals."""

    def __init__(self, plain: bool = False, shows_reasoning: bool = False) -> None:
        super().__init__()
        install_warning_formatter()
        self.on_terminal = get_run().displays_chunks = (
            self.on_terminal and is_terminal(sys.stdout) and not plain
        )
        self._shows_reasoning = shows_reasoning and self.on_terminal
        self._reasoning_chunks: list[str] = []
        self._has_printed_reasoning = False
        self._chunks: list[str] = []
        self._printed_text = ""

    def handle_event(self, event: object) -> None:
        if isinstance(event, events.CacheMiss) and event.reason.startswith(_CHANGED_RESULT_PREFIX):
            self.print_notice(event.reason, "yellow")
        if isinstance(event, events.CacheMiss | events.TurnCompleted):
            return
        if isinstance(event, events.ToolCallCompleted):
            event = events.ToolCallCompleted(" ", event.call, event.result, event.replayed)
        super().handle_event(event)
        if isinstance(event, events.TextChunk) and not _is_in_tool():
            self._chunks.append(event.text)
        elif isinstance(event, events.ReasoningChunk) and not _is_in_tool():
            self._reasoning_chunks.append(event.text)
        elif isinstance(event, events.RequestActivity) and not event.is_active and self._can_redraw():
            # The live view is erased, so print the text: it may precede a tool call or an interruption.
            self._print_reasoning("".join(self._reasoning_chunks))
            self._reasoning_chunks = []
            self._printed_text, self._chunks = "".join(self._chunks), []
            if self._printed_text.strip():
                self.write(self.view.render_reply(self._printed_text))
            self.view.start_reply()

    def print_notice(self, text: str, colour: str | None = None) -> None:
        self.write(self.styler(text, colour, dim=not colour) + "\n")

    def print_speaker(self, name: str) -> None:
        self.write(f"\n{self.styler(name or 'assistant', 'magenta', bold=True)}\n")

    def _print_reasoning(self, reasoning: str) -> None:
        if self._shows_reasoning and reasoning.strip():
            self.print_notice(reasoning.strip())
            self._has_printed_reasoning = True

    def start_spinner(self) -> None:
        self._printed_text, self._has_printed_reasoning = "", False
        if self.on_terminal:
            self.view.start_reply()

    def stop_spinner(self) -> None:
        if self._view:
            self._view.close()

    def print_reply_text(self, text: str, reasoning: str) -> None:
        """Print `reasoning` and `text`, unless they were streamed. A pipe receives only `text`, unchanged."""
        if not self._has_printed_reasoning:
            self._print_reasoning(reasoning)
        if not self.on_terminal:
            pipes.print_result(text, None, as_json=False)
        elif text != self._printed_text:
            self.write(self.view.render_reply(text))

    def print_reply_details(self, reply: Reply) -> None:
        self.print_notice(
            f"{'replayed' if reply.replayed else reply.model}: {cost_format.format_reply_cost(reply)}"
        )

    def print_history(self, line: Line) -> None:
        hidden_turn_count = line.turn_count - MAX_HISTORY_TURNS
        if hidden_turn_count > 0:
            self.print_notice(
                f"\n{format_count(hidden_turn_count, 'earlier turn')}: `chatscript show` has them all."
            )
        labelled_turn = 0
        for turn, entry in line.enumerate_by_turn():
            if turn <= hidden_turn_count or entry.aside:
                continue
            if entry.message.role == "assistant" and labelled_turn != turn:
                self.print_speaker(str((entry.settings or {}).get("assistant", "")))
                labelled_turn = turn
            self.write(self._render_entry(entry))

    def _render_entry(self, entry: Entry) -> str:
        """Return the text of a history `entry`. A tool result is printed directly instead."""
        message, styler = entry.message, self.styler
        if message.role == "user":
            files = "".join(styler(f"  [{file.name}]", dim=True) + "\n" for file in message.attachments)
            text = escape_controls(message.content).replace("\n", "\n  ")
            return f"\n{styler('>', 'cyan', bold=True)} {text}\n{files}"
        if message.role == "system":
            return f"\n{styler(f'system: {message.content}', dim=True)}\n"
        if message.answers and entry.take:
            self.handle_event(events.ToolCallCompleted("", message.answers, entry.take, replayed=True))
            return ""
        return self.view.render_reply(message.content) if message.content else ""


def _is_in_tool() -> bool:
    """Return whether a tool is running. Text that streams then is the tool's result, not the reply."""
    return tool_context.get() is not None
