"""Running a shell command that the user has approved."""

import os
import signal
import sys
from contextlib import suppress
from urllib.parse import unquote

from chatscript.conversation.toolcalls.results import is_secret_variable
from chatscript.conversation.toolcalls.tool import tool
from chatscript.conversation.toolcalls.tool_context import tool_context
from chatscript.core import config
from chatscript.core.credentials import parse_address
from chatscript.core.run import get_run
from chatscript.core.text import MIN_SECRET_LENGTH, mask_values
from chatscript.errors import ConfigError
from chatscript.tools.timeout import run_with_timeout
from chatscript.tools.web import SEARXNG_URL_VARIABLE

TIMEOUT_SECONDS = 120.0
RETAINED_BYTES = 8_000  # from each end of the output
# A background watchdog reads a pipe from this process, and kills the command's process group when it closes.
# So the command does not outlive this process, even if it is killed or exits from another thread.
_LAUNCHER = """
exec 3<&0 </dev/null
(read _ <&3; kill -s KILL 0) >/dev/null 2>&1 &
exec /bin/sh -c -- "$1" 3<&-
"""


@tool(confirm=True)
def run_shell(command: str) -> str:
    """Run a command with sh in the working folder, and get its output and exit status.

    It gets no input and has a time limit. Whatever it leaves running is stopped.
    """
    if sys.platform == "win32":
        raise ConfigError("run_shell needs a POSIX shell. On Windows, run the script under WSL.")
    import subprocess

    from chatscript.core.threadpool import Job

    secrets = _collect_secrets()
    process = subprocess.Popen(
        ["/bin/sh", "-c", _LAUNCHER, "sh", command],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=get_run().config.working_directory,
        env={name: value for name, value in os.environ.items() if not _is_credential(name, value, secrets)},
        start_new_session=True,
    )
    assert process.stdin and process.stdout
    output, pipe = _OutputBuffer(), process.stdout

    def read_output() -> None:
        with pipe:
            while chunk := pipe.read(65536):
                output.add_chunk(chunk)

    def kill_process_group() -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS raises the latter for a dead group
            os.killpg(process.pid, signal.SIGKILL)

    with process.stdin:
        reader = Job(read_output)
        try:
            status_text = (
                f"Exit status {run_with_timeout(TIMEOUT_SECONDS, process.wait, kill_process_group)}."
            )
        except TimeoutError:
            status_text = f"Stopped after {TIMEOUT_SECONDS:g} seconds."
        finally:
            kill_process_group()
            process.wait()
    reader.done.wait(1)  # a daemon that left the group may hold the pipe open for ever
    return f"{mask_values(output.get_text(), secrets).rstrip()}\n[{status_text}]".lstrip("\n")


class _OutputBuffer:
    """The start and the end of a stream of any length."""

    def __init__(self) -> None:
        self._retained = b""
        self._total_bytes = 0

    def add_chunk(self, chunk: bytes) -> None:
        data = self._retained + chunk
        self._retained = data[:RETAINED_BYTES] + data[RETAINED_BYTES:][-RETAINED_BYTES:]
        self._total_bytes += len(chunk)

    def get_text(self) -> str:
        omitted_bytes = self._total_bytes - len(self._retained)
        gap = f"\n[{omitted_bytes:,} bytes left out.]\n".encode() if omitted_bytes else b""
        data = self._retained[:RETAINED_BYTES] + gap + self._retained[RETAINED_BYTES:]
        return data.decode(errors="replace")


def _collect_secrets() -> set[str]:
    """Return the credentials of the run and of the calling turn, both as given and percent-decoded."""
    layers = get_run().config.get_layers()
    credential_names = ("api_key", "organization_id")
    secrets = [layer.get(name) for layer in layers for name in credential_names]
    for url in (*(layer.get("base_url") for layer in layers), os.environ.get(SEARXNG_URL_VARIABLE)):
        with suppress(ConfigError):
            secrets += parse_address(url).secrets if url else ()
    if turn := tool_context.get():
        secrets += [*map(turn.settings.get_credential, credential_names), *turn.settings.server.secrets]
    return {form for secret in secrets if secret for form in (secret, unquote(secret))}


def _is_credential(name: str, value: str, secrets: set[str]) -> bool:
    """Return whether a variable is withheld: masking alone misses a secret that the command re-encodes."""
    if (
        name.startswith("OPENAI_")
        or is_secret_variable(name, value)
        or name in (SEARXNG_URL_VARIABLE, config.SHARED_CACHE_VARIABLE)
    ):
        return True
    return any(secret in value if len(secret) >= MIN_SECRET_LENGTH else secret == value for secret in secrets)
