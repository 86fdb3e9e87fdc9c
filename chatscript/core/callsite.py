"""Finding the line of the user's code that a message should name."""

import os
import sys
from contextvars import ContextVar
from types import FrameType

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep
_RUNNER_PACKAGES = ("threading", "asyncio", "concurrent", "click")

# On a pool thread, whose stack has none of the user's frames: the call site that started the job.
job_call_site: ContextVar[str] = ContextVar("job_call_site", default="")


def is_internal_frame(frame: FrameType) -> bool:
    """Return whether `frame` runs chatscript's own code."""
    return frame.f_code.co_filename.startswith(_PACKAGE_DIRECTORY)


def find_call_site() -> str:
    """Return where the user's code called chatscript, as "file.py:12"."""
    frame: FrameType | None = sys._getframe(1)
    while frame and is_internal_frame(frame):
        frame = frame.f_back
    if not frame or frame.f_globals.get("__name__", "").partition(".")[0] in _RUNNER_PACKAGES:
        return job_call_site.get()
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


def find_raise_site(error: BaseException) -> str:
    """Return the last line of the user's own code that `error` passed through, as "file.py:12"."""
    site, traceback = "", error.__traceback__
    while traceback:
        frame, path = traceback.tb_frame, traceback.tb_frame.f_code.co_filename
        is_library = is_internal_frame(frame) or path.startswith((sys.prefix, sys.base_prefix, "<frozen"))
        if not is_library or path == getattr(sys.modules["__main__"], "__file__", None):
            site = f"{os.path.basename(path)}:{traceback.tb_lineno}"
        traceback = traceback.tb_next
    return site


def format_call_site() -> str:
    """Return the call site as " (file.py:12)", or "" if there is none."""
    site = find_call_site()
    return site and f" ({site})"
