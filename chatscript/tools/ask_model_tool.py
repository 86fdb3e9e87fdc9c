"""`ask_model`: a tool that asks one question in a new conversation."""

from chatscript.conversation.toolcalls.tool import tool
from chatscript.conversation.toolcalls.tool_context import tool_context
from chatscript.conversation.turn import Turn
from chatscript.core.history import History
from chatscript.core.messages import Entry, Message
from chatscript.core.run import get_run
from chatscript.errors import ConfigError, ModelError
from chatscript.replay.turn_record import TurnRecord


@tool(replay=True)
def ask_model(question: str) -> str:
    """Ask a language model one question. It has no tools and sees none of this conversation."""
    caller = tool_context.get()
    if caller is None:
        raise ConfigError("ask_model is for a model to call. To ask something yourself, use a Conversation.")
    history = History([Entry(Message("user", question))])
    # It needs no transcript: the answer is recorded as the result of this call.
    name, settings = f"{caller.conversation_name}/ask_model", caller.settings.copy_model_and_server()
    record = TurnRecord(name, history, settings, None, get_run().mode, overwrite=False)
    try:
        with Turn(record, {}) as turn:
            return turn.generate_reply()
    except ModelError as error:
        if not record.results:
            raise
        raise RuntimeError(error) from None  # a refusal was paid for, so it is recorded, as a failure
    finally:
        caller.add_results(record.results)
