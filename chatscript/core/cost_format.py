"""Formatting of token counts and costs. An unknown amount is shown as unknown, never as zero."""

from math import floor, log10

from chatscript.core.messages import Reply, Usage
from chatscript.core.tally import Tally


def format_dollars(amount: float | None) -> str:
    if amount is None:
        return "cost unknown"
    if amount == 0:
        return "$0"
    return f"${amount:,.{max(2, 1 - floor(log10(abs(amount))))}f}"  # cents, or two significant digits


def format_usage(usage: Usage | None) -> str:
    return f"{usage.input_tokens:,} in, {usage.output_tokens:,} out" if usage else "tokens unknown"


def format_reply_cost(reply: Reply) -> str:
    """Return the token counts of `reply` and its cost, or the amount saved if it was replayed."""
    if not reply.replayed:
        return f"{format_usage(reply.usage)}, {format_dollars(reply.cost)}"
    prefix = "" if reply.saved is None else "saved "
    return f"{format_usage(reply.usage)}, {prefix}{format_dollars(reply.saved)}"


def format_tally(tally: Tally) -> str:
    """Return the cost and token count of `tally`, as lower bounds if some takes lack them."""

    def format_total(total: str, missing_count: int, unknown_text: str) -> str:
        if missing_count == tally.take_count:
            return unknown_text
        return f"at least {total}" if missing_count else total

    cost_text = format_total(format_dollars(tally.known_cost), tally.unknown_cost_count, "an unknown amount")
    token_text = format_total(
        f"{sum(tally.known_usage[:2]):,} tokens", tally.unknown_usage_count, "tokens unknown"
    )
    return f"{cost_text} ({token_text})"
