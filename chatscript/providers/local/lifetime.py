"""Keep servers running until Python exits, and then let it exit.

xllamacpp stops a server when it is freed, and in no other way. Freeing one hangs while a request is open,
and in a forked child. Not freeing one crashes the exit if it is in the middle of a reply.
"""

import ctypes
import gc
import socket
from typing import Any
from urllib.parse import urlsplit

from chatscript.core.forking import call_after_fork


class _ServerHandle:
    """Owns a server, and closes its client connections before it is freed."""

    def __init__(self, server: Any) -> None:
        self.server = server
        url = urlsplit(server.listening_address)
        self.address = (url.hostname, url.port)

    def __del__(
        self,
        get_objects: Any = gc.get_objects,
        type_of: Any = type,
        socket_type: Any = socket.socket,
        shut_rdwr: int = socket.SHUT_RDWR,
        os_error: Any = OSError,
    ) -> None:
        """Shut down the sockets to the server, which an unread stream or a daemon thread may still hold.

        This may run after Python has cleared every module, including builtins, so it uses no global name.
        """
        for candidate in get_objects():
            try:
                if type_of(candidate) is socket_type and candidate.getpeername() == self.address:
                    candidate.shutdown(shut_rdwr)
            except os_error:
                pass


_handles: list[_ServerHandle] = []


def keep_alive(server: object) -> None:
    """Keep a reference to `server` until Python exits."""
    _handles.append(_ServerHandle(server))


def _disable_destructors() -> None:
    """Skip llama.cpp's destructors in a forked child, where they would wait for the parent's threads."""
    if _handles:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(_handles))
        # Some destructors are static. Make exit(status) call _exit(status) before they run.
        libc = ctypes.CDLL(None)
        if hasattr(libc, "on_exit"):
            libc.on_exit(libc._exit, None)


call_after_fork(_disable_destructors)
