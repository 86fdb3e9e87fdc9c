"""The information that a built-in tool may read about the turn that called it."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

from chatscript.core.messages import Message
from chatscript.core.settings import Settings
from chatscript.replay.operation import Result


class ToolContext(NamedTuple):
    """The calling turn, without access to its transcript or its cache keys."""

    conversation_name: str
    settings: Settings
    is_chat: bool  # a person is typing the conversation
    list_messages: Callable[[], list[Message]]
    add_results: Callable[[list[Result]], None]  # counts the tool's own requests in the turn's cost


tool_context: ContextVar[ToolContext | None] = ContextVar("tool_context", default=None)
