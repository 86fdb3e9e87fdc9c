"""Executing one tool call. An exception in the tool becomes an error text for the model."""

import inspect
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from chatscript.conversation.toolcalls import approval, arguments
from chatscript.conversation.toolcalls.results import mask_secrets, serialize_result
from chatscript.conversation.toolcalls.tool import Tool
from chatscript.core import events
from chatscript.core.callsite import find_raise_site, is_internal_frame
from chatscript.core.cancellation import raise_if_cancelled
from chatscript.core.messages import Call, Take
from chatscript.core.run import emit, get_run
from chatscript.core.schemas import SchemaMismatch
from chatscript.core.text import escape_controls, mask_values
from chatscript.errors import ChatscriptError

MAX_CHARS = 20_000


def execute_call(call: Call, tools: Mapping[str, Tool], secret: str | None) -> Take:
    """Execute `call`, and return its result truncated and with secrets masked, `secret` among them."""
    tool = tools.get(call.name)
    unknown_tool_text = f"Error: there is no tool {call.name!r}. There are: {', '.join(tools) or 'none'}."
    text, finish = _attempt_call(tool, call) if tool else (unknown_tool_text, "error")
    text = mask_secrets(mask_values(text, [secret or ""]))
    limit = int((tool and tool.max_chars) or MAX_CHARS)
    if len(text) > limit:
        text = f"{text[:limit]}\n[Clipped: these are the first {limit:,} of {len(text):,} characters.]"
    return Take(text, finish=finish, source="code")


def _attempt_call(tool: Tool, call: Call) -> tuple[str, str]:
    """Validate, confirm and run `call`. Return the result's text and its finish reason."""
    try:
        parsed_arguments = arguments.parse_arguments(call.arguments)
        args, kwargs = arguments.bind_arguments(tool, parsed_arguments)
    except SchemaMismatch as error:
        return f"Error: {error}", "error"
    except Exception as error:  # a user-defined validator raised it
        return _describe_failure(error)
    if tool.confirm and (refusal := approval.request_approval(tool.name, parsed_arguments)):
        return refusal, "denied"
    raise_if_cancelled()  # the caller may have cancelled during the confirmation prompt
    work = partial(_invoke_tool, tool, args, kwargs)
    try:
        if tool.timeout is None:
            return work(), "stop"
        from chatscript.core.threadpool import Job

        # A coroutine is cancelled. A thread cannot be, so it finishes and its result is discarded.
        with Job(work) as job:
            if not job.done.wait(tool.timeout):
                return f"Error: {tool.name} gave no result within {tool.timeout:g} seconds.", "error"
            return job.wait_for_result(), "stop"
    except approval.CallDenied as denial:
        return str(denial), "denied"
    except Exception as error:
        return _describe_failure(error)


def _describe_failure(error: Exception) -> tuple[str, str]:
    """Return the text and finish reason for `error`. Re-raise a ChatscriptError, even from a group."""
    causes = list(_flatten_exceptions(error))
    for cause in causes:
        if isinstance(cause, ChatscriptError):
            raise cause
    raise_if_cancelled()  # a failure that cancellation caused must not be recorded
    _show_traceback(error)
    return "Error: " + "; ".join(f"{type(cause).__name__}: {cause}" for cause in causes), "error"


def _show_traceback(error: Exception) -> None:
    """Show the user where their own code failed. The model gets only the message."""
    if not find_raise_site(error):
        return
    import traceback

    user_traceback = error.__traceback__
    while user_traceback and is_internal_frame(user_traceback.tb_frame):
        user_traceback = user_traceback.tb_next
    text = "".join(traceback.format_exception(type(error), error, user_traceback)).rstrip()
    if get_run().listeners:
        emit(events.Notice(text))
    else:
        import logging

        logging.getLogger("chatscript").warning("A tool raised an exception:\n%s", escape_controls(text))


def _flatten_exceptions(error: Exception) -> Iterator[Exception]:
    if isinstance(error, ExceptionGroup):
        for inner in error.exceptions:
            yield from _flatten_exceptions(inner)
    else:
        yield error


def _invoke_tool(tool: Tool, args: list[Any], kwargs: dict[str, Any]) -> str:
    result = tool.fn(*args, **kwargs)
    if inspect.isawaitable(result):
        from chatscript.core.async_bridge import run_awaitable

        result = run_awaitable(result)
    return serialize_result(result)
