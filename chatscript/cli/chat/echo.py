"""Hides the keys pressed while a reply arrives. They stay buffered for the next prompt."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from chatscript.core import events
from chatscript.core.run import get_run


@contextmanager
def disable_echo() -> Iterator[None]:
    """Turn terminal echo off, since it would corrupt a streamed reply, except while a prompt is open."""
    if sys.platform == "win32":  # Windows echoes only while a line is being read
        yield
        return
    import termios

    original_attributes = termios.tcgetattr(sys.stdin)
    no_echo_attributes = [
        *original_attributes[:3],
        original_attributes[3] & ~termios.ECHO,
        *original_attributes[4:],
    ]

    def toggle_echo(event: object) -> None:
        if isinstance(event, events.PromptActivity):
            # The flush discards earlier input, so that it does not answer the prompt.
            termios.tcsetattr(
                sys.stdin, termios.TCSAFLUSH, original_attributes if event.is_active else no_echo_attributes
            )

    get_run().listeners.append(toggle_echo)
    try:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, no_echo_attributes)
        yield
    finally:
        get_run().listeners.remove(toggle_echo)
        termios.tcsetattr(sys.stdin, termios.TCSANOW, original_attributes)
