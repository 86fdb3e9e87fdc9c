"""Defines `Conversation` for a script that does not import it, and for the processes that it spawns."""

import builtins
import sys
from collections.abc import Callable

from chatscript.conversation.conversation import Conversation


def predefine_conversation(argv: list[str]) -> list[str]:
    """Add `Conversation` to the builtins, and return `argv` as the list to assign to `sys.argv`."""
    vars(builtins)["Conversation"] = Conversation
    if _FORK_SERVER_HOOK not in sys.meta_path:
        sys.meta_path.insert(0, _FORK_SERVER_HOOK)
    return _PredefiningArgv(argv)


class _ForkServerHook:
    """Stops a fork server from preloading the script, which it would do before `Conversation` is defined.

    Each worker then imports the script itself. This is an import hook so that a script which starts no
    process does not import `multiprocessing`.
    """

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "multiprocessing.popen_forkserver":  # imported when the first such process starts
            from multiprocessing import forkserver

            module_names = vars(forkserver)["_forkserver"]._preload_modules
            forkserver.set_forkserver_preload([module for module in module_names if module != "__main__"])


_FORK_SERVER_HOOK = _ForkServerHook()


class _PredefiningArgv(list[str]):
    """An argv that defines `Conversation` when it is unpickled.

    `multiprocessing` has no hook before a spawned child runs the script, but it unpickles argv first.
    """

    def __reduce__(self) -> tuple[Callable[[list[str]], list[str]], tuple[list[str]]]:
        return predefine_conversation, (list(self),)
