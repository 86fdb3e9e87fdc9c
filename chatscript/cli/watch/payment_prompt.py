"""Asks whether a watched run may make paid requests. The run's budget connects before each request."""

import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from chatscript.cli.terminal import Styler
from chatscript.core.budget import APPROVED, DENIED, SUPERSEDED, WATCHER_SOCKET_VARIABLE

STDIN_DESCRIPTOR = 0


class PaymentPrompt:
    """A socket server at `address` that asks the user once, and sends that answer to every connection."""

    def __init__(self, address: str) -> None:
        self._address = os.environ[WATCHER_SOCKET_VARIABLE] = address  # the run inherits the variable
        self._pending_connections: list[socket.socket] = []
        self._answer = b""

    def __enter__(self) -> Self:
        with suppress(FileNotFoundError):
            os.remove(self._address)
        self._listener = socket.create_server(self._address, family=socket.AF_UNIX, backlog=socket.SOMAXCONN)
        return self

    def __exit__(self, *_: object) -> None:
        for connection in (self._listener, *self._pending_connections):
            connection.close()

    def list_descriptors(self) -> list[int]:
        """Return the descriptors to select on. They include standard input only while a prompt is open."""
        return [self._listener.fileno(), *([STDIN_DESCRIPTOR] if self._pending_connections else [])]

    def handle_input(self, ready_descriptors: list[int], is_superseded: Callable[[], bool]) -> None:
        """Answer pending connections: SUPERSEDED, DENIED without a terminal, or else as the user decides."""
        is_prompt_open, model = bool(self._pending_connections), ""
        if self._listener.fileno() in ready_descriptors:
            self._pending_connections.append(self._listener.accept()[0])
            model = self._pending_connections[-1].recv(65536).decode(errors="replace").strip()
        if self._pending_connections and not self._answer:
            if is_superseded():
                self._answer = SUPERSEDED
                _write_stderr("\n" if is_prompt_open else "")
            elif STDIN_DESCRIPTOR in ready_descriptors:
                self._answer = (
                    APPROVED if os.read(STDIN_DESCRIPTOR, 1024).strip().lower() in (b"y", b"yes") else DENIED
                )
            elif not (os.isatty(STDIN_DESCRIPTOR) and sys.stderr.isatty()):
                self._answer = DENIED
            elif not is_prompt_open:
                _print_prompt(model)
        while self._answer and self._pending_connections:
            with self._pending_connections.pop() as connection, suppress(OSError):
                connection.sendall(self._answer)


def _print_prompt(model: str) -> None:
    import termios

    termios.tcflush(STDIN_DESCRIPTOR, termios.TCIFLUSH)  # earlier input must not count as the answer
    _write_stderr(Styler(sys.stderr)(f"Ask {model}, and pay for the rest of this run? [y/N] ", bold=True))


def _write_stderr(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)
