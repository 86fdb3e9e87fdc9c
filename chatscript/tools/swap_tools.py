"""`list_assistants` and `swap_assistant`: the model transfers a chat to another saved assistant.

A swap is stored only as its tool result in the history. So a replay repeats it, and an undo reverts it.
"""

from chatscript.conversation.toolcalls.tool import tool
from chatscript.conversation.toolcalls.tool_context import tool_context
from chatscript.core.messages import Entry

_SWAP_PREFIX = "Finish this reply. The next message goes to: "


@tool
def list_assistants() -> dict[str, str]:
    """List the saved assistants, each with the start of its instructions."""
    from chatscript.core.text import truncate_line
    from chatscript.tools.assistants import assistants_file

    return {
        name: truncate_line(entry.get("system", ""), 200)
        for name, entry in assistants_file.load_entries().items()
    }


@tool
def swap_assistant(name: str) -> str:
    """Hand the conversation to the saved assistant `name`, who answers from the user's next message on."""
    from chatscript.tools.assistants import assistants_file

    if not ((turn := tool_context.get()) and turn.is_chat):
        raise RuntimeError("only a chat can swap assistants; a script chooses with use()")
    if name not in (saved := assistants_file.load_entries()):
        raise ValueError(f"there is no assistant {name!r}; there are: {', '.join(saved) or 'none'}")
    return _SWAP_PREFIX + name


def get_swap_target(entry: Entry) -> str:
    """Return the assistant name in `entry` if it is the result of a swap, otherwise ""."""
    call, text = entry.message.answers, entry.message.content
    is_swap = call and call.name == swap_assistant.name and text.startswith(_SWAP_PREFIX) and not entry.aside
    return text.removeprefix(_SWAP_PREFIX) if is_swap else ""
