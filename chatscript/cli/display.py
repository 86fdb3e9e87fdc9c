"""Displays a run's events on standard error."""

import os
import re
import sys
import threading
import time
import warnings
from collections import Counter
from typing import TYPE_CHECKING, TextIO

from chatscript.cli.terminal import Styler, format_count, is_terminal, shorten_path
from chatscript.core import cost_format, events
from chatscript.core.forking import call_after_fork
from chatscript.core.item_scope import current_item
from chatscript.core.run import get_run
from chatscript.core.text import escape_controls, truncate_line

if TYPE_CHECKING:
    from chatscript.cli.live import LiveView

COLOURS = {"live": "yellow", "replayed": "green", "scripted": "blue"}


def _format_item_totals(event: events.ParallelProgress) -> str:
    spent = get_run().budget.spent
    cost = f", {cost_format.format_dollars(spent.cost)}" if spent.take_count else ""
    return f"{event.replayed:,} replayed, {event.failed:,} failed{cost}"


class Display:
    """An event listener that prints turns, tool calls, notices and progress, and a summary at the end."""

    def __init__(self) -> None:
        self.stream = sys.stderr
        self.styler = Styler(self.stream)
        self.on_terminal = is_terminal(self.stream)
        self.turn_counts: Counter[str] = Counter()
        self._replayed_result_count = 0
        self._last_replies: dict[int, int] = {}  # conversations by the hash of their latest reply
        self._repeated_turns: dict[int, str] = {}
        self._next_report_time = 0.0
        # The progress of the running `parallel` call.
        self._item_progress: events.ParallelProgress | None = None
        self._printed_notice_keys: set[str] = set()
        self._view: LiveView | None = None
        self._lock = threading.RLock()
        get_run().listeners.append(self.handle_event)
        get_run().displays_chunks = self.on_terminal
        call_after_fork(self._disable_live_view)
        self._original_showwarning, warnings.showwarning = warnings.showwarning, self._show_warning

    def _show_warning(
        self,
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        file: TextIO | None = None,
        line: str | None = None,
    ) -> None:
        """Print a warning above the live view, since a direct write would corrupt the spinner or the bar."""
        if self._view and self._view.is_active and file is None:
            self.write(warnings.formatwarning(message, category, filename, lineno, line))
        else:
            self._original_showwarning(message, category, filename, lineno, file, line)

    def _disable_live_view(self) -> None:
        """Stop redrawing in a forked child, because only one process can redraw a terminal."""
        self._lock, self._view = threading.RLock(), None
        self.on_terminal = get_run().displays_chunks = False

    @property
    def view(self) -> LiveView:
        if not self._view:
            from chatscript.cli.live import LiveView

            self._view = LiveView(self.stream)
        return self._view

    def handle_event(self, event: object) -> None:
        if isinstance(event, events.TurnCompleted):
            with self._lock:
                self._print_reply(event)
            return
        if isinstance(event, events.ToolCallCompleted) and event.replayed:
            with self._lock:
                self._replayed_result_count += 1
        if current_item.get() and isinstance(
            event, events.TextChunk | events.RequestActivity | events.ToolCallCompleted
        ):
            if isinstance(event, events.RequestActivity) and self.on_terminal:
                with self._lock:
                    self._draw_items()
            return  # the items of a `parallel` call share one bar
        with self._lock:
            if isinstance(event, events.ParallelProgress):
                self._report_items(event)
            elif isinstance(event, events.CacheMiss):
                self._print_miss(event)
            elif isinstance(event, events.TextChunk):
                self.view.add_text(event.text)
            elif isinstance(event, events.ReasoningChunk) and not current_item.get():
                self.view.add_reasoning(event.text)
            elif isinstance(event, events.ToolCallCompleted):
                self._print_tool_call(event)
            elif isinstance(event, events.RequestActivity) and self._can_redraw():
                self.view.start_reply() if event.is_active else self.view.stop_reply()
            elif isinstance(event, events.PromptActivity) and self._view:
                self._view.set_paused(event.is_active)
            elif isinstance(event, events.Notice):
                self._print_notice(event)
            elif isinstance(event, events.Progress):
                if self.on_terminal:
                    self.view.update_progress(event)
                elif event.done >= event.total:
                    self.write(f"{escape_controls(event.label)}: done\n")

    def _can_redraw(self) -> bool:
        return self.on_terminal and threading.current_thread() is threading.main_thread()

    def _print_notice(self, event: events.Notice) -> None:
        in_item = current_item.get()  # in `parallel`, notices that differ only in numbers print once
        notice_key = re.sub(r"[\d.]+", "", event.text) if in_item else event.text
        notice_key = event.topic or notice_key
        if notice_key not in self._printed_notice_keys:
            self._printed_notice_keys.update([notice_key] if event.once or in_item else [])
            self.write(self.styler(event.text, "yellow") + "\n")

    def _report_items(self, event: events.ParallelProgress) -> None:
        now = time.monotonic()
        if not event.done:
            self._next_report_time = now + 0.3  # a faster replay shows no bar, and so never imports rich
        self._item_progress = None if event.is_finished else event
        is_due = now >= self._next_report_time
        if self.on_terminal and (is_due or self._view):
            self._draw_items()
        if event.is_finished or (is_due and not self.on_terminal):
            self._next_report_time = now + 30
            self.write(
                f"{event.done:,} of {format_count(event.total, 'item')} done: {_format_item_totals(event)}\n"
            )

    def _draw_items(self) -> None:
        if event := self._item_progress:
            self.view.update_progress(
                events.Progress("Items", event.done, event.total), _format_item_totals(event)
            )
        elif self._view:
            self._view.update_progress(events.Progress("Items", 0, 0))

    def _print_miss(self, event: events.CacheMiss) -> None:
        self.write(f"{self.styler(event.label, 'yellow')} {escape_controls(event.reason)}\n")

    def _print_tool_call(self, event: events.ToolCallCompleted) -> None:
        styler, call, result = self.styler, event.call, event.result
        outcome = styler("replayed", "green") if event.replayed else styler("run", "yellow")
        if result.finish != "stop":
            failure = styler("denied" if result.finish == "denied" else "failed", "red")
            outcome = failure if result.finish == "denied" else f"{outcome}, {failure}"
        preview = truncate_line(result.text, 100 if result.finish == "stop" else 400)
        detail = styler(f"{call.name}({truncate_line(call.arguments, 100)})") + styler(
            f" -> {preview}", dim=True
        )
        self.write(f"{styler(event.label, bold=True)} tool {outcome}: {detail}\n")

    def _print_reply(self, event: events.TurnCompleted) -> None:
        reply = event.reply
        outcome = "scripted" if reply.scripted else "replayed" if reply.replayed else "live"
        self.turn_counts[outcome] += 1
        if not reply.scripted:
            self._count_last_reply(event)
        if current_item.get():
            if reply.finish_reason == "length":
                self._print_notice(events.Notice(f"{event.label} was cut at max_tokens", topic="cut reply"))
            return
        details = "" if reply.scripted else f" ({cost_format.format_reply_cost(reply)})"
        if reply.finish_reason == "length":
            details += ", cut at max_tokens"
        if event.prompt:
            first_line, newline, _ = event.prompt[:101].partition("\n")
            details += f"\n> {first_line[:100]}{'...' if newline or len(first_line) > 100 else ''}"
        styler = self.styler
        if styler.uses_colour:
            heading = f"{styler(event.label, bold=True)} {styler(outcome, COLOURS[outcome])}"
            heading += styler(details, dim=True)
        else:
            heading = escape_controls(f"{event.label} {outcome}{details}")
        if reply.reasoning and self.on_terminal:
            heading += f"\n{styler(reply.reasoning, dim=True)}"
        if event.streamed:
            self.write(f"\n{heading}\n\n")
        elif outcome == "live" and self.on_terminal:
            self.write(f"{heading}\n{self.view.render_reply(reply.text)}\n")
        else:
            self.write(f"{heading}\n{escape_controls(reply.text)}\n\n")

    def _count_last_reply(self, event: events.TurnCompleted) -> None:
        """Track how many conversations end with each reply, for the hint at `samples`."""
        counts = self._last_replies
        latest, previous = hash(event.take_reference), hash(event.previous_reference)
        if (previous_count := counts.pop(previous, 0)) > 1:
            counts[previous] = previous_count - 1
        counts[latest] = counts.get(latest, 0) + 1
        if counts[latest] > 1:
            self._repeated_turns[latest] = event.label

    def _suggest_samples(self) -> None:
        for reply_hash, turn_label in self._repeated_turns.items():
            if (count := self._last_replies.get(reply_hash, 0)) > 1:
                text = (
                    f"{turn_label} gave one reply {count:,} times, because the name and the messages were "
                    f"the same. For separate replies, use samples({count}) or separate names."
                )
                self._print_notice(events.Notice(text))
                return

    def close(self) -> None:
        """Close the live view, and print the run's summary line."""
        if self._view:
            self._view.close()
        self._suggest_samples()
        turn_counts, run = self.turn_counts, get_run()
        parts = [f"{format_count(turn_counts['replayed'], 'turn')} replayed, {turn_counts['live']:,} asked"]
        parts[0] += f", {turn_counts['scripted']:,} scripted" if turn_counts["scripted"] else ""
        if self._replayed_result_count:
            parts.append(f"{format_count(self._replayed_result_count, 'tool result')} replayed")
        for label, tally in (("spent", run.budget.spent), ("saved", run.budget.saved)):
            if tally.take_count:
                parts.append(f"{label} {cost_format.format_tally(tally)}")
        if run.mode.may_read:
            parts.append(f"transcripts in {shorten_path(run.config.directory)}/")
        else:
            parts.append("nothing recorded")
        self.write(self.styler("; ".join(parts), bold=True) + "\n")

    def write(self, text: str) -> None:
        try:
            if self._view and self._view.is_active:
                self._view.print_above(text)
            else:
                self.stream.write(text)
        except BrokenPipeError:  # Python's flush at exit would raise it again, and exit with status 120
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.stream.fileno())
        except OSError, ValueError:
            pass  # a closed stream must not fail the turn that is being shown
