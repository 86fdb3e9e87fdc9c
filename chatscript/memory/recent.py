"""Memories for long conversations: keep the recent turns, and drop or summarise the rest."""

from collections.abc import Callable

from chatscript.core import tokens as token_estimate
from chatscript.core.history import format_messages
from chatscript.core.messages import Entry, Message
from chatscript.errors import ConfigError
from chatscript.memory.message_composition import SUMMARY_LABEL_PREFIX
from chatscript.memory.protocol import Context, get_turn


class Window:
    """Send only the most recent complete turns that fit in a limit of `messages` or `tokens`."""

    def __init__(self, messages: int | None = None, tokens: int | None = None) -> None:
        token_estimate.check_budgets("Window", messages=messages, tokens=tokens)
        if messages is None and tokens is None:
            raise ConfigError("Give the window a size: Window(messages=20) or Window(tokens=750).")
        self.messages, self.tokens = messages, tokens
        sizes = (f"{name}={size}" for name, size in (("messages", messages), ("tokens", tokens)) if size)
        self.identity = f"Window({', '.join(sizes)})"

    def prepare(self, context: Context) -> None:
        if self.messages:
            context.keep_from(_find_start_index(context, self.messages, lambda _: 1))
        if self.tokens:
            context.keep_from(_find_start_index(context, self.tokens))


class Summary:
    """Once the turns that are sent exceed `after_tokens`, condense the older ones into a rolling summary.

    The summary also covers turns that another memory omits, such as a smaller `Window`.
    """

    covers_dropped_turns = True

    def __init__(self, after_tokens: int = 750, max_tokens: int = 300) -> None:
        token_estimate.check_budgets("Summary", after_tokens=after_tokens, max_tokens=max_tokens)
        self.after_tokens, self.max_tokens = after_tokens, max_tokens
        self.identity = f"Summary(after_tokens={after_tokens}, max_tokens={max_tokens})"

    def prepare(self, context: Context) -> None:
        summary, covered_turn = _find_latest_summary(context)
        target_turn = covered_turn
        # At either limit, half of the turns are summarised, so that the next turns need no new summary.
        if _find_start_index(context, self.after_tokens) > context.get_turn_start(covered_turn + 1):
            target_turn = context.find_turn_from(_find_start_index(context, self.after_tokens // 2)) - 1
        if context.since - 1 > target_turn:
            target_turn = (context.since + context.find_turn_from(len(context.messages))) // 2 - 1
        while covered_turn < target_turn:
            start = context.get_turn_start(covered_turn + 1)
            covered_turn = self._find_batch_end(context, covered_turn + 1, target_turn)
            batch = context.messages[start : context.get_turn_start(covered_turn + 1)]
            text = format_messages(_hide_file_names(message) for message in batch if message.role != "system")
            earlier = f"Earlier: {summary.message.content}\n\n" if summary else ""
            label = f"{SUMMARY_LABEL_PREFIX}{covered_turn}"
            summary = context.condense_text(label, earlier + text, self.max_tokens)
        if summary:
            context.notes.append(summary)
            context.keep_from(context.get_turn_start(covered_turn + 1))

    def _find_batch_end(self, context: Context, first_turn: int, target_turn: int) -> int:
        """Return the last turn of one summary request. A long resumed history takes several requests."""
        budget = 4 * self.after_tokens
        for turn in range(first_turn, target_turn):
            messages = context.messages[context.get_turn_start(turn) : context.get_turn_start(turn + 1)]
            budget -= sum(map(token_estimate.estimate_message_tokens, messages))
            if budget <= 0:
                return turn
        return target_turn


def _hide_file_names(message: Message) -> Message:
    """Return `message` with a placeholder for each attachment's name, which no cache key may cover."""
    if not message.attachments:
        return message
    return message._replace(attachments=tuple(a._replace(name="a file") for a in message.attachments))


def _find_start_index(
    context: Context, budget: int, get_size: Callable[[Message], int] = token_estimate.estimate_message_tokens
) -> int:
    """Return the index from which the messages fit in `budget`. System messages do not count."""
    for fitted_count, message in enumerate(reversed(context.messages)):
        if message.role != "system" and (budget := budget - get_size(message)) < 0:
            return len(context.messages) - fitted_count
    return 0


def _find_latest_summary(context: Context) -> tuple[Entry | None, int]:
    """Return the latest summary and its last turn. As an aside, it follows a rewind, fork or resume."""
    history = get_turn(context).history
    for entry in reversed(history.entries):
        turn_number = entry.aside.removeprefix(SUMMARY_LABEL_PREFIX)
        if entry.aside.startswith(SUMMARY_LABEL_PREFIX) and turn_number.isdecimal():
            return entry, min(int(turn_number), len(history.turn_ends))
    return None, 0
