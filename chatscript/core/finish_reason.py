"""Deciding from its finish reason whether a reply is a complete answer."""

from chatscript.core.messages import Take

FAILED_FINISH_REASONS = ("refusal", "content_filter", "empty")
_HINT = "It was paid for, so it is recorded: change the request, or ask again with --retry-failed."


def mark_if_blank(take: Take) -> Take:
    """Set `finish` to "empty" if a new reply has neither text nor tool calls."""
    is_blank = take.finish == "stop" and not take.calls and not take.text.strip()
    return take._replace(finish="empty") if is_blank else take


def get_incomplete_reason(take: Take, max_tokens: int | None) -> str:
    """Return why `take` is incomplete, or "" if it is complete or only the user's `max_tokens` cut it."""
    if take.finish == "stop":
        return ""
    if take.finish == "refusal":
        return f"the model refused: {take.text}\n{_HINT}"
    if take.finish == "content_filter":
        return f"the server's content filter stopped the reply.\n{_HINT}"
    if take.finish == "empty":
        problem = "has reasoning but no answer" if take.reasoning else "is empty"
        return f"the model's reply {problem}.\n{_HINT}"
    if take.finish != "length":
        return f"the reply ended early ({take.finish}).\n{_HINT}"
    # Servers count a token or two differently, but far fewer means that the context window is full.
    if max_tokens is None or (take.usage and take.usage.output_tokens < max_tokens * 0.9 - 2):
        return f"the reply was cut off by the model's or the server's token limit.\n{_HINT}"
    if take.calls or not take.text.strip():
        return f"{max_tokens=} ran out before there was an answer (hidden reasoning counts too). Raise it."
    return ""
