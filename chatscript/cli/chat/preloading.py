"""Imports the modules that the first reply needs while the user types the first message.

A local model is not loaded here: llama.cpp holds the GIL while it loads, which would freeze typing.
"""

import threading
from importlib import import_module

from chatscript.core.run import get_run


class Preloader:
    """A background thread that imports the modules, started at most once."""

    def __init__(self) -> None:
        # Not a daemon: Python can crash if it ends while a thread is inside a compiled library.
        self._thread = threading.Thread(target=_import_modules, name="chatscript-warm-up")

    def start(self) -> None:
        if not self._thread.ident and get_run().mode.may_request:
            self._thread.start()

    def wait(self) -> None:
        """Wait for the imports, since two threads that import one package can see it partly initialised."""
        if self._thread.ident:
            self._thread.join()


def _import_modules() -> None:
    import_module("chatscript.cli.live")
    import_module("chatscript.providers.openai.responses")
