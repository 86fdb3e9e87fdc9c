"""Run `chatscript run --watch` on a pseudo-terminal."""

import time

from support.terminal import Terminal


class Watcher(Terminal):
    def __init__(self, project, source, *args):
        project.write("script.py", source)
        super().__init__(project, "run", "script.py", "--watch", *args, env={"PYTHONDONTWRITEBYTECODE": None})
        self._read_offset = 0

    def read_until(self, text="Ctrl-C ends."):
        """Return the output since the last call, through `text`, which by default marks the end of a run."""
        while (index := self.raw.find(text.encode(), self._read_offset)) < 0:
            assert self._read(time.monotonic() + 60), self.text
        start, self._read_offset = self._read_offset, index + len(text)
        return self.raw[start : self._read_offset].decode()


def save_atomically(file, text):
    file.with_name("draft").write_text(text)
    file.with_name("draft").replace(file)
