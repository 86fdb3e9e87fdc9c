"""Token counts for memory budgets, estimated at four bytes of UTF-8 per token.

A real tokenizer would need a download, and would differ between models and versions. The estimate affects
cache keys, so it must never change.
"""

from chatscript.core.messages import Message
from chatscript.errors import check_whole_number

_TOKENS_PER_MESSAGE = 4
_TOKENS_PER_ATTACHMENT = 500


def estimate_tokens(text: str) -> int:
    return (len(text if text.isascii() else text.encode(errors="replace")) + 3) // 4


def estimate_message_tokens(message: Message) -> int:
    call_tokens = (
        sum(estimate_tokens(call.name + call.arguments) for call in message.calls) if message.calls else 0
    )
    attachment_tokens = _TOKENS_PER_ATTACHMENT * len(message.attachments)
    return _TOKENS_PER_MESSAGE + estimate_tokens(message.content) + call_tokens + attachment_tokens


def truncate_to_tokens(text: str, budget: int) -> str:
    """Return the prefix of `text` that fits in `budget` tokens, ending at a space if there is one."""
    if estimate_tokens(text) <= budget:
        return text
    prefix = text.encode(errors="replace")[: budget * 4].decode(errors="ignore")
    return prefix.rpartition(" ")[0] or prefix


def check_budgets(owner: str, **budgets: int | None) -> None:
    """Raise ConfigError unless each of `budgets`, the arguments of class `owner`, is None or at least 1."""
    for name, value in budgets.items():
        if value is not None:
            check_whole_number(f"{owner}({name}=)", value)
