"""Confirmation for a URL that could carry private text out of a conversation.

A page can instruct the model to put a file's contents in a URL. A URL that it only copied carries none.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from chatscript.conversation.toolcalls import approval
from chatscript.conversation.toolcalls.arguments import parse_arguments
from chatscript.conversation.toolcalls.tool import Tool
from chatscript.conversation.toolcalls.tool_context import ToolContext, tool_context
from chatscript.conversation.toolcalls.toolbox import get_toolbox
from chatscript.core.messages import Message
from chatscript.core.schemas import SchemaMismatch

_WEB_TOOLS = ("web_search", "read_page", "page_links")  # their results are public
_COMPUTING_TOOLS = ("run_python", "run_shell", "calculator", "ask_model")  # they can assemble any URL


def confirm_composed_url(tool: Tool, url: str) -> None:
    """Raise `CallDenied` if `url` needs confirmation before `tool` fetches it, and does not get it."""
    if not (turn := tool_context.get()):
        return
    history = turn.list_messages()
    if not _has_private_text(turn, history) or not _is_composed(url.strip(), history):
        return
    offered_tools = get_toolbox(turn.settings).list_available_tools(()).values()
    confirm_flags = [offered.confirm for offered in offered_tools if offered.fn is tool.fn]
    if confirm_flags and all(confirm_flags):  # this call has been confirmed already
        return
    if refusal := approval.request_approval(tool.name, {"url": url}):
        raise approval.CallDenied(refusal)


def _has_private_text(turn: ToolContext, history: Sequence[Message]) -> bool:
    """Return whether an attachment, a memory or a tool other than the web tools has given the model text."""
    if memories := turn.settings.memories:
        from chatscript.memory.recent import Summary, Window

        if not all(isinstance(memory, Summary | Window) for memory in memories.items):
            return True
    return any(
        message.attachments or (message.answers and message.answers.name not in _WEB_TOOLS)
        for message in history
    )


def _is_composed(url: str, history: Sequence[Message]) -> bool:
    """Return whether the model chose the host of `url`, and no message gave it that complete URL."""
    host = re.split(r"[/?#]", url.split("//", 1)[-1])[0].casefold()
    given_url = re.compile(re.escape(url.removesuffix("/")) + r"""/?(?=[.,;:!?]*(?:[\s<>"'`)\]\\]|$))""")
    model_wrote_host = other_tool_received_host = False
    for message in history:
        if message.calls:
            model_wrote_host = False  # only the reply whose calls are running counts
        for tool_name, arguments_text in _decode_calls(message):
            if host in arguments_text.casefold():
                model_wrote_host = True
                other_tool_received_host |= tool_name not in _WEB_TOOLS
        if call := message.answers:
            # An error quotes its arguments, and a tool that received the host may be returning it.
            is_source = not message.content.startswith("Error: ") and (
                call.name in _WEB_TOOLS or not (call.name in _COMPUTING_TOOLS or other_tool_received_host)
            )
        else:
            is_source = message.role in ("system", "user")
        if is_source and given_url.search(message.content):
            return False
    return model_wrote_host  # if it did not, a tool of the script's is fetching a URL of its own


def _decode_calls(message: Message) -> Iterator[tuple[str, str]]:
    """Yield the tool name and the unescaped arguments of each valid call in `message`."""
    for call in message.calls:
        with suppress(SchemaMismatch):
            yield call.name, " ".join(map(str, parse_arguments(call.arguments).values()))
