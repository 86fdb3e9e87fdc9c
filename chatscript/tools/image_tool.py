"""`image`: a tool that generates an image from a model's description."""

import os
from typing import Literal

from chatscript.conversation.toolcalls.tool import tool
from chatscript.conversation.toolcalls.tool_context import tool_context
from chatscript.core.messages import Json
from chatscript.core.run import get_run
from chatscript.errors import ModelError

_SAVED_PREFIX = "Saved as "
_SIZES = {"square": "1024x1024", "landscape": "1536x1024", "portrait": "1024x1536"}


@tool(replay=True)
def image(prompt: str, shape: Literal["square", "landscape", "portrait"] = "square") -> str:
    """Make a picture from a description, and save it for the user."""
    from chatscript.endpoints import images

    if not prompt.strip() or len(prompt) > images.MAX_PROMPT_LENGTH:
        raise ValueError(f"describe the picture, in at most {images.MAX_PROMPT_LENGTH:,} characters")
    try:
        paths = images.image(prompt, size=_SIZES[shape], **_get_caller_server_options())
    except ModelError as error:
        if error.status != 400 or error.fatal:
            raise
        raise RuntimeError(error) from None  # the prompt was refused, and the model can rewrite it
    return f"{_SAVED_PREFIX}outputs/images/{paths[0].name}"


def _is_file_missing(result: str) -> bool:
    """The image has its own recording, so running the tool again restores the file with no request."""
    return not os.path.exists(os.path.join(get_run().config.directory, result.removeprefix(_SAVED_PREFIX)))


image.is_outdated = _is_file_missing


def _get_caller_server_options() -> Json:
    """Return the calling conversation's server options, so that its text goes to no other server."""
    if not (caller := tool_context.get()):
        return {}
    settings = caller.settings
    return {
        "base_url": settings.server.full_url,
        "api_key": settings.get_credential("api_key"),
        "provider": settings.keyed_settings.get("provider"),
    }
