"""An interrupted overwrite resumes, and a completed one starts again."""

import pytest
from support.batch_api import BATCH_SCRIPT

ROWS_SCRIPT = """
    import os, signal
    from chatscript import Conversation

    for index in range(5):
        if index == 2 and "STOP" in os.environ:
            exec(os.environ["STOP"])
        bot = Conversation(f"row/{index}")
        bot.user(str(index))
        bot.assistant()
"""
OVERWRITE_MODE = {"CHATSCRIPT_MODE": "overwrite"}


def test_budget_stop_resumes_and_completed_overwrite_restarts(preloaded_project, server):
    preloaded_project.run(ROWS_SCRIPT)
    for status in (3, 3, 0, 3):
        result = preloaded_project.run(ROWS_SCRIPT, "--overwrite", "--max-requests", "2", status=status)
        assert ("Resuming an interrupted --overwrite" in result.stderr) == (7 < len(server.requests) <= 10)
    assert "".join(request.prompt for request in server.requests[5:]) == "0123401"


@pytest.mark.parametrize(
    ("runner", "statement", "request_count"),
    [
        ("run", "signal.raise_signal(signal.SIGINT)", 3),
        ("python", "signal.raise_signal(signal.SIGINT)", 3),
        ("run", "signal.raise_signal(signal.SIGKILL)", 3),
        ("run", "raise SystemExit(1)", 5),
        ("run", "raise SystemExit(255)", 5),
    ],
)
def test_only_interrupted_overwrite_resumes(preloaded_project, runner, statement, request_count):
    run_script = getattr(preloaded_project, runner)
    run_script(ROWS_SCRIPT, env=OVERWRITE_MODE | {"STOP": statement}, status=None)
    assert run_script(ROWS_SCRIPT, env=OVERWRITE_MODE).requests == request_count
    assert not [*preloaded_project.conversations.glob(".cache/overwrite-*")]


def test_overwrite_resumes_if_the_script_catches_ctrl_c_during_a_request(preloaded_project, server):
    source = """
        import os, signal, sys
        from chatscript import once

        try:
            once("first", lambda: print("computed"))
            once("second", lambda: "STOP" in os.environ and signal.raise_signal(signal.SIGINT))
        except KeyboardInterrupt:
            sys.exit(1)
    """
    assert "computed" in preloaded_project.run(source, "--overwrite", env={"STOP": "1"}, status=1).stdout
    assert "computed" not in preloaded_project.run(source, "--overwrite").stdout


def test_other_arguments_and_redo_ignore_interrupted_overwrite(preloaded_project):
    preloaded_project.run(ROWS_SCRIPT, "--overwrite", "--max-requests", "2", status=3)
    assert preloaded_project.run(ROWS_SCRIPT, "--overwrite", "--redo", "row/0").requests == 4
    preloaded_project.run(ROWS_SCRIPT, "--overwrite", "--max-requests", "2", status=3)
    assert preloaded_project.run(ROWS_SCRIPT, "--overwrite", "other").requests == 5


def test_overwrite_resumes_after_delivered_batch(preloaded_project, server):
    preloaded_project.run(BATCH_SCRIPT)
    preloaded_project.run(BATCH_SCRIPT, "--overwrite", "--max-requests", "4", status=3)
    preloaded_project.run(BATCH_SCRIPT, "--overwrite")
    assert sum(server.batches.sizes) == 12
