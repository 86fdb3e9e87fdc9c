"""The fake server and the project directory, which most tests use."""

import os
import warnings

import pytest

from chatscript.core.run import start_process_run
from chatscript.errors import ChatscriptWarning
from chatscript.replay.store import get_store
from support.fake import FakeServer
from support.project import Project, get_clean_environment


@pytest.fixture(autouse=True)
def isolated_run(tmp_path):
    """A new run for each test, with its own options, budget, listeners and store."""
    yield start_process_run(str(tmp_path / "project"))
    os.environ.pop("CHATSCRIPT_BUDGET", None)  # a later test's subprocess would inherit this test's limits
    with warnings.catch_warnings(action="ignore", category=ChatscriptWarning):  # a test may break its files
        get_store().writer.finish()
    get_store().disconnect()


@pytest.fixture
def server(request):
    """A fake OpenAI server. A rejected request or a responder's exception fails the test at teardown.

    `@pytest.mark.allow_violations(*substrings)` permits those that contain one of `substrings`.
    """
    with FakeServer() as server:
        yield server
    allowed = [text for marker in request.node.iter_markers("allow_violations") for text in marker.args]
    unexpected = [message for message in server.violations if not any(text in message for text in allowed)]
    assert not unexpected, "The fake server recorded violations:\n" + "\n".join(unexpected)


@pytest.fixture
def project(tmp_path, server):
    """An empty working directory, for scripts that run in new processes against `server`."""
    return Project(tmp_path / "project", server)


@pytest.fixture
def in_process_project(project, monkeypatch):
    """`project`, set up for using the library in the test process, which is much faster."""
    for name in os.environ.keys() - get_clean_environment().keys():
        monkeypatch.delenv(name)
    for name, value in (project.state_environment | project.env).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(project.path)
    return project
