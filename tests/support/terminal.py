"""Run the command on a pseudo-terminal, and read the rendered screen."""

import time

import pexpect
import pyte

from support.project import CHATSCRIPT


class Terminal:
    """A context manager that runs `chatscript ARGS` in `project`."""

    def __init__(self, project, *args, env=None, rows=24, columns=100):
        terminal_env = dict.fromkeys(["NO_COLOR", "FORCE_COLOR", "COLUMNS", "LINES"]) | {
            "TERM": "xterm-256color"
        }
        self.raw = b""  # all output, including escape sequences
        self.screen = pyte.HistoryScreen(columns, rows, history=10_000)
        self._stream = pyte.ByteStream(self.screen)
        self.child = pexpect.spawn(
            CHATSCRIPT,
            list(args),
            cwd=project.path,
            env=project.build_environment(terminal_env | (env or {})),
            dimensions=(rows, columns),
            use_poll=True,  # select() fails once earlier tests' threads hold over 1,024 files
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.child.close(force=True)

    @property
    def text(self):
        """The scrollback followed by the visible screen."""
        return "\n".join("".join(cell.data for cell in row).rstrip() for row in self._get_rows()).rstrip()

    def get_style(self, word):
        """Return the first cell of the first occurrence of `word`, with `.bold`, `.italics` and `.fg`."""
        row = next(row for row in self._get_rows() if word in "".join(cell.data for cell in row))
        return row["".join(cell.data or " " for cell in row).index(word)]

    def wait_for(self, text):
        deadline = time.monotonic() + 60
        while text not in self.text:
            assert self._read(deadline), f"The command ended without showing {text!r}:\n{self.text}"

    def send_interrupt(self):
        """Type Ctrl-C after a pause. Python misses a signal that arrives just before a blocking call."""
        time.sleep(0.3)
        self.child.sendintr()

    def finish(self, status=0):
        """Wait for the exit, assert `status` unless it is None, and return the screen's text."""
        deadline = time.monotonic() + 60
        while self._read(deadline):
            pass
        self.child.wait()
        assert status in (None, self.child.exitstatus), f"exit {self.child.exitstatus}\n{self.text}"
        return self.text

    def _get_rows(self):
        screen = self.screen
        rows = [*screen.history.top, *(screen.buffer[y] for y in range(screen.lines))]
        columns = range(screen.columns)
        return [[row[x] for x in columns] for row in rows]

    def _read(self, deadline):
        """Feed the next output to the screen. Return False at end of file."""
        timeout = deadline - time.monotonic()
        assert timeout > 0, f"Timed out waiting for output:\n{self.text}"
        try:
            data = self.child.read_nonblocking(65536, timeout)
        except pexpect.EOF:
            return False
        except pexpect.TIMEOUT:
            raise AssertionError(f"Timed out waiting for output:\n{self.text}") from None
        self.raw += data
        self._stream.feed(data)
        return True
