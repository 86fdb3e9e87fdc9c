"""`create_tool`: the model writes a tool, and the user approves it.

The history records which tools a conversation has created, so they stay out of its cache keys. But a history
and the files that it names are untrusted. So a file runs only with a receipt, a marker file that records its
approval on this machine; without one, the user is shown the file and asked. Receipts are in the user's state
directory, where a repository cannot supply them.
"""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from chatscript.conversation.toolcalls.arguments import parse_arguments
from chatscript.conversation.toolcalls.tool import Tool
from chatscript.conversation.toolcalls.tool_context import tool_context
from chatscript.conversation.toolcalls.toolbox import get_toolbox
from chatscript.core import config, events
from chatscript.core.messages import Json, Message
from chatscript.core.run import emit, get_run
from chatscript.core.schemas import SchemaMismatch
from chatscript.errors import ConfigError
from chatscript.replay.paths import check_inside, write_atomically
from chatscript.tools import saved_tools as files

_SAVED_PREFIX = "Saved "  # how the result of a successful call begins


class _Approvals:
    """A component of the run: whether the user approved each receipt's file."""

    def __init__(self) -> None:
        self.by_receipt: dict[Path, bool] = {}


def _create_tool(name: str, source: str, replace: bool = False) -> str:
    """Write a new tool in Python, which you can call from your next step on.

    `source` is a whole module. It defines one function called `name`, with type hints and a docstring,
    which returns its result. Set `replace` to overwrite a tool of that name.
    """
    if not files.is_valid_name(name):
        raise ValueError("the name must be a Python name of up to 64 lower-case letters, digits or _")
    if name in _get_script_tool_names():
        raise ValueError(f"there is already a tool called {name}; choose another name")
    file_text = source.replace("\r\n", "\n").replace("\r", "\n")  # as Python reads it
    if re.search(r"(?im)^\s*#.*coding[:=][ \t]*(?!utf-?8\b)[-\w]", "\n".join(file_text.split("\n")[:2])):
        raise ValueError("the source must not declare an encoding")  # it could hide code in a comment
    files.parse_description(name, file_text)
    path = files.get_tool_path(name)
    check_inside(get_run().config.working_directory, str(path))
    is_identical = path.exists() and path.read_bytes() == file_text.encode()
    if path.exists() and not (is_identical or replace):
        raise FileExistsError(f"tools/{name}.py holds other code; choose another name, or set replace")
    try:
        files.load_tool(path, file_text)
    except ConfigError as error:  # the model's mistake, which must not stop the run
        raise ValueError(f"{error}. Nothing was saved") from None
    if not is_identical:
        write_atomically(str(path), file_text.encode())
    _save_approval(_get_receipt_path(name, source, file_text))
    return f"{_SAVED_PREFIX}tools/{name}.py. You can call {name} from your next step on."


class ToolMaker:
    """Offers `create_tool`, and the tools that the conversation has made with it."""

    def __repr__(self) -> str:
        return "<tool create_tool>"

    def identity(self) -> Json:
        return _CREATE_TOOL.identity()

    def tools(self, history: Sequence[Message]) -> list[Tool]:
        sources = dict(_iter_created_sources(history))
        created_tools = (_load_if_approved(name, source) for name, source in sources.items())
        return [_CREATE_TOOL, *filter(None, created_tools)]


_CREATE_TOOL = Tool(_create_tool, {"name": "create_tool", "confirm": True, "replay": True})
create_tool = ToolMaker()


def _iter_created_sources(history: Sequence[Message]) -> Iterator[tuple[str, str]]:
    """Yield the name and source of each tool that `history` claims to have created."""
    for message in history:
        call = message.answers
        if call and call.name == _CREATE_TOOL.name and message.content.startswith(_SAVED_PREFIX):
            with suppress(SchemaMismatch):
                arguments = parse_arguments(call.arguments)
                if files.is_valid_name(arguments.get("name")):
                    yield arguments["name"], arguments.get("source", "")


def _get_script_tool_names() -> set[str]:
    turn = tool_context.get()
    return set(get_toolbox(turn.settings).list_available_tools(())) if turn else set()


def _load_if_approved(name: str, source: str) -> Tool | None:
    """Return the created tool `name`, or None if its file is missing or the user refuses it."""
    from chatscript.conversation.toolcalls.approval import request_approval

    if not files.get_tool_path(name).is_file():
        message = f"{name} is not offered, since tools/{name}.py is missing. Restore it, or use --redo."
        emit(events.Notice(message, once=True))
        return None
    file_text = files.read_source(name)
    receipt = _get_receipt_path(name, source, file_text)
    approvals = get_run().get_component(_Approvals).by_receipt
    if receipt not in approvals and not receipt.exists():
        emit(events.Notice(f"tools/{name}.py has not been approved here as it now stands."))
        if request_approval(_CREATE_TOOL.name, {"name": name, "source": file_text}):
            approvals[receipt] = False
        else:
            _save_approval(receipt)
    return files.load_tool(files.get_tool_path(name), file_text) if approvals.get(receipt, True) else None


def _get_receipt_path(name: str, source: str, file_text: str) -> Path:
    """Return the path of the receipt that approves `file_text` for a history that holds `source`.

    The file's absolute path is in the digest, so an approval in one project does not apply to another.
    """
    payload = json.dumps([os.path.abspath(files.get_tool_path(name)), source, file_text])
    return Path(config.get_state_directory(), "approved", sha256(payload.encode()).hexdigest())


def _save_approval(receipt: Path) -> None:
    get_run().get_component(_Approvals).by_receipt[receipt] = True
    if get_run().mode.may_read:
        try:
            # The state directory is private, because `ask` stores chats in it.
            receipt.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(str(receipt), b"")
        except OSError as error:
            message = (
                f"The approval applies to this run only: cannot write to {receipt.parent} ({error.strerror})."
            )
            emit(events.Notice(message, once=True))
