"""run_shell."""

import os
import signal
import subprocess
import sys

import pytest
from support.fake import Answer

import chatscript
from chatscript import Conversation
from chatscript.tools import run_shell, shell

# A background process that ignores signals. The pipe opens when it starts and reaches EOF when it exits.
BACKGROUND_COMMAND = "(trap '' TERM INT HUP; exec sleep 600) >pipe &"


@pytest.fixture(autouse=True)
def project_directory(in_process_project):
    """The project's path, with a FIFO named "pipe" in it."""
    os.mkfifo(in_process_project.path / "pipe")
    return in_process_project.path


def test_result_has_stdout_stderr_and_exit_status(project_directory, monkeypatch):
    monkeypatch.chdir(project_directory.parent)
    assert run_shell("cat; ls -d pipe; printf '\\377' >&2; wait; exit 3") == "pipe\n\ufffd\n[Exit status 3.]"
    assert run_shell("true") == "[Exit status 0.]"


def test_long_output_keeps_head_and_tail():
    text = run_shell("echo first; yes | head -c 20000000; echo last")
    assert text.startswith("first\n") and text.endswith("last\n[Exit status 0.]")
    assert "[19,984,011 bytes left out.]" in text and len(text) < 17_000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("last_command", "expected_status"), [("wait", "Stopped after 1 seconds."), ("", "Exit status 0.")]
)
def test_background_processes_are_killed_on_exit_and_timeout(
    project_directory, monkeypatch, last_command, expected_status
):
    monkeypatch.setattr(shell, "TIMEOUT_SECONDS", 1 if last_command else 60)
    with open(os.open(project_directory / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        assert (
            run_shell(f"exec 4>pipe; echo hi >&4; echo started; {BACKGROUND_COMMAND} {last_command}")
            == f"started\n[{expected_status}]"
        )
        os.set_blocking(pipe.fileno(), True)
        assert pipe.read() == "hi\n"


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_command_exits_with_parent_process(project_directory, signal_number):
    source = f"from chatscript.tools import run_shell; run_shell({BACKGROUND_COMMAND + ' wait'!r})"
    with subprocess.Popen(
        [sys.executable, "-c", source], cwd=project_directory, stderr=subprocess.DEVNULL
    ) as process:
        with (project_directory / "pipe").open() as pipe:
            process.send_signal(signal_number)
            assert pipe.read() == ""
        assert process.wait() == -signal_number


def test_credentials_are_removed_from_environment_and_output(in_process_project, monkeypatch):
    in_process_project.write("openai.json", '{"api_key": "secret-in-the-file"}')
    secret_variables = {
        "COPY": f"Bearer {in_process_project.env['OPENAI_API_KEY']}",
        "FROM_FILE": "secret-in-the-file",
        "FROM_SCRIPT": "secret-in-the-script",
        "GITHUB_TOKEN": "secret-of-github",
        "OTHER_API_KEY": "secret-of-another",
        "CHATSCRIPT_SEARXNG_URL": "http://me:secret-password@searx.test",
        "PASSWORD_COPY": "secret-password",
    }
    for name, value in (secret_variables | {"HARMLESS": "kept"}).items():
        monkeypatch.setenv(name, value)
    chatscript.configure(approve=True)
    in_process_project.server.script(Answer(calls=[("run_shell", {"command": "env >seen; cat openai.json"})]))
    bot = Conversation("bot", model="m", tools=[run_shell], api_key="secret-in-the-script")
    bot.user("Go.")
    bot.assistant()
    inherited_names = {
        line.partition("=")[0] for line in (in_process_project.path / "seen").read_text().splitlines()
    }
    assert {"HARMLESS", "PATH"} <= inherited_names and not inherited_names & {
        *secret_variables,
        "OPENAI_API_KEY",
    }
    assert in_process_project.server.requests[-1].messages[-1] == (
        "tool",
        '{"api_key": "***"}\n[Exit status 0.]',
    )
