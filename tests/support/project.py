"""A user's working directory, with methods that run scripts and commands in it."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

REPOSITORY = Path(__file__).parents[2]
FORMAT1_DIRECTORY = REPOSITORY / "tests" / "format1"
MCP_SERVER_PATH = Path(__file__).with_name("mcp_server.py")
CHATSCRIPT = str(Path(sys.executable).with_name("chatscript"))


def get_clean_environment():
    """Return `os.environ` without the developer's settings, so that no test reaches a real server."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("OPENAI_", "CHATSCRIPT_", "PYTEST_"))
    }


def require_program(name):
    """Return the path of program `name`, from PATH or .programs/.

    If it is missing, skip the test, or fail it in CI.
    """
    if path := shutil.which(name) or shutil.which(name, path=REPOSITORY / ".programs" / "bin"):
        return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


class Result(NamedTuple):
    status: int
    stdout: str
    stderr: str
    requests: int  # the number of requests that the server received during the command


class Project:
    def __init__(self, path, server):
        path.mkdir(parents=True, exist_ok=True)
        self.path = path
        self.server = server
        self.conversations = path / "conversations"
        self.state_environment = {"XDG_STATE_HOME": str(path.with_name(f"{path.name}-state"))}
        self.env = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "sk-test-0123456789"}

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return file

    def build_environment(self, env=None):
        """Return the environment for a subprocess. A value of None in `env` unsets the variable."""
        return {
            name: value
            for name, value in (
                get_clean_environment() | self.state_environment | self.env | (env or {})
            ).items()
            if value is not None
        }

    def run_command(self, *command, env=None, status=0, input=""):
        """Run `command` to completion, and assert that it exits with `status` unless that is None."""
        initial_request_count = len(self.server.requests)
        process = subprocess.run(
            command,
            cwd=self.path,
            env=self.build_environment(env),
            input=input,
            capture_output=True,
            encoding="utf-8",
            errors="backslashreplace",
            timeout=180,
        )
        assert status in (None, process.returncode), (
            f"exit {process.returncode}\n{process.stdout}\n{process.stderr}"
        )
        return Result(
            process.returncode,
            process.stdout,
            process.stderr,
            len(self.server.requests) - initial_request_count,
        )

    def chatscript(self, *args, **options):
        return self.run_command(CHATSCRIPT, *args, **options)

    def run(self, source, *args, **options):
        """Write `source` to script.py, and run `chatscript run script.py ARGS`."""
        self.write("script.py", source)
        return self.chatscript("run", "script.py", *args, **options)

    def python(self, source, *args, **options):
        """Run `source` with `python script.py ARGS`, with the public names imported."""
        self.write("script.py", "from chatscript import *\n" + textwrap.dedent(source))
        return self.run_command(sys.executable, "script.py", *args, **options)

    def get_transcript_path(self, name):
        return self.conversations / f"{name}.yaml"

    def clone(self):
        """Return a copy like a fresh git clone: offline, with no cache, openai.json, API key or server."""
        target = self.path.with_name(f"clone-{len(list(self.path.parent.iterdir()))}")
        shutil.copytree(self.path, target, ignore=shutil.ignore_patterns(".cache", "openai.json"))
        clone = Project(target, self.server)
        clone.env = {"CHATSCRIPT_MODE": "offline"}
        return clone
