"""Run commands in processes forked from a server that has already imported the OpenAI SDK."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from support.project import CHATSCRIPT, Result


class ForkServer:
    """The client of `fork_server_main.py`. It starts the server on demand, and runs one command at a time."""

    def __init__(self):
        self._process = None

    @contextmanager
    def start_command(self, project, args, log_paths, env=None):
        """Start `chatscript ARGS` and yield its process ID. The block must call `wait_for_exit`.

        An exception, such as a test's timeout, kills the command and stops the server, so that the next
        command cannot read this one's exit status.
        """
        if self._process is None:
            command = [sys.executable, "-P", Path(__file__).with_name("fork_server_main.py")]
            self._process = subprocess.Popen(
                command, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        job = [[CHATSCRIPT, *args], str(project.path), project.build_environment(env), [*map(str, log_paths)]]
        pid = None
        try:
            print(json.dumps(job), file=self._process.stdin, flush=True)
            pid = int(self._process.stdout.readline())
            yield pid
        except BaseException:
            if pid is not None:
                with suppress(ProcessLookupError):
                    os.killpg(pid, signal.SIGKILL)
            self.stop()
            raise

    def wait_for_exit(self):
        """Return the exit status of the current command, or the negated number of its fatal signal."""
        return int(self._process.stdout.readline())

    def stop(self):
        process, self._process = self._process, None
        if process is not None:
            with suppress(BrokenPipeError), process:
                process.kill()

    def attach_project(self, project):
        """Make `project.run` and `project.chatscript` fork from this server, and return `project`."""

        def run_command(*args, env=None, status=0):
            initial_request_count = len(project.server.requests)
            log_paths = [project.path.with_name(name) for name in ("stdout", "stderr")]
            with self.start_command(project, args, log_paths, env):
                exit_status = self.wait_for_exit()
            stdout, stderr = (path.read_text(encoding="utf-8") for path in log_paths)
            assert status in (None, exit_status), f"exit {exit_status}\n{stdout}\n{stderr}"
            return Result(exit_status, stdout, stderr, len(project.server.requests) - initial_request_count)

        project.chatscript = run_command
        return project


@pytest.fixture(scope="session")
def fork_server():
    fork_server = ForkServer()
    yield fork_server
    fork_server.stop()


@pytest.fixture
def preloaded_project(project, fork_server):
    """`project`, whose `run` and `chatscript` skip the second that importing the SDK takes."""
    return fork_server.attach_project(project)


@pytest.fixture
def preload_project(fork_server):
    """A function that does for any other project what `preloaded_project` does for `project`."""
    return fork_server.attach_project
