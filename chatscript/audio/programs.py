"""Runs an external program with text as its input."""

import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress

from chatscript.core.cancellation import raise_if_cancelled
from chatscript.errors import ConfigError


def run_program(
    command: Sequence[str], text: str, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Run `command`, without a shell, with `text` as standard input. Cancellation kills the process."""
    with tempfile.TemporaryFile() as input_file:  # a pipe would need writes between cancellation checks
        input_file.write(text.encode(errors="replace"))
        input_file.seek(0)
        pipe = subprocess.PIPE
        try:
            process = subprocess.Popen(
                command,
                stdin=input_file,
                stdout=pipe,
                stderr=pipe,
                env=env,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            raise ConfigError(f"Cannot run {command[0]}: {error.strerror}. Check its path.") from None
    with process:
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    output, error_output = process.communicate(timeout=0.05)
                    return subprocess.CompletedProcess(command, process.returncode, output, error_output)
                raise_if_cancelled()
        finally:
            process.kill()
