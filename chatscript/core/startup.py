"""The working directory at import, so that a later `chdir` moves neither the recordings nor openai.json."""

import os
import sys


def _find_initial_directory() -> str:
    """Return the working directory; or the interpreter's first one, if `lazy import` deferred this call."""
    if "chatscript" in getattr(sys, "lazy_modules", ()):
        # Python prefixes its first working directory to the script's path, if that is relative.
        script_path: str = getattr(sys.modules["__main__"], "__file__", "")
        if script_path.endswith(suffix := os.sep + sys.argv[0]):
            return os.path.abspath(script_path.removesuffix(suffix) + os.sep)
    return os.getcwd()


INITIAL_DIRECTORY = _find_initial_directory()
