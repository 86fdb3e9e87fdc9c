"""Keeping a script's file name from shadowing a module that an SDK imports."""

import os
import sys
from importlib.machinery import PathFinder


def prevent_script_shadowing() -> None:
    """Move the script's directory to the end of `sys.path` if its name, such as openai.py, hides a module.

    The SDK is imported during a turn. It would import the script, which would reach that turn and deadlock.
    """
    script = getattr(sys.modules.get("__main__"), "__file__", None) or ""
    directory, file_name = os.path.split(os.path.realpath(script))
    module_name, other_paths = file_name.removesuffix(".py"), [path for path in sys.path if path != directory]
    if script and directory in sys.path and module_name not in sys.modules:
        spec = PathFinder.find_spec(module_name, other_paths)
        if spec and spec.origin and os.path.realpath(spec.origin) != os.path.realpath(script):
            sys.path[:] = [*other_paths, directory]
