"""parallel(batch=True) when requests or batches fail, and when runs are interrupted or race."""

import signal
import subprocess
import threading

import pytest
from support.batch_api import BATCH_SCRIPT, BATCH_SCRIPT_OUTPUT, get_unbatched_prompts, request_item_reply
from support.conversations import wait_until
from support.fake import Failure, Raw, routes
from support.project import CHATSCRIPT

from chatscript import ItemsFailed, ModelError, parallel
from chatscript.concurrency.batch import tracker

pytestmark = [
    pytest.mark.usefixtures("batches"),
    pytest.mark.allow_violations("No such File"),  # two runs may both delete a file
]


def start_batch_script(project):
    """Start `chatscript run` on `SCRIPT` with piped output, and return the process."""
    project.write("script.py", BATCH_SCRIPT)
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    command = [CHATSCRIPT, "run", "script.py"]
    return subprocess.Popen(command, cwd=project.path, env=project.build_environment(), text=True, **pipes)


def has_batch_in_progress(batches):
    return any(batch["status"] == "in_progress" for batch in [*batches.by_id.values()])


@pytest.mark.parametrize("bad_response", [Failure(400, "Not that one."), Raw({"choices": "Not that one."})])
def test_failed_request_fails_only_its_item_and_rerun_retries_it(
    in_process_project, server, batches, bad_response
):
    def ask_twice(item):
        return request_item_reply(item) + request_item_reply(item * 2)

    original_responder = server.responder
    server.responder = lambda request: bad_response if request.prompt == "b" else original_responder(request)
    with pytest.raises(ItemsFailed) as exc_info:
        parallel(ask_twice, "abc", batch=True)
    assert exc_info.value.results == ["re are aa", None, "re cre cc"]
    assert isinstance(exc_info.value.errors[1], ModelError)
    server.responder = original_responder
    assert parallel(ask_twice, "abc", batch=True)[1] == "re bre bb"
    assert (batches.sizes, server.files) == ([3, 2, 1, 1], {})


def test_rejected_parameter_is_omitted_on_resubmission(in_process_project, batches):
    assert parallel(lambda item: request_item_reply(item, max_tokens=50), "ab", batch=True) == [
        "re a",
        "re b",
    ]
    assert ["max_tokens" in request.body for request in batches.executed_requests] == [
        True,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("status", ["expired", "cancelled"])
def test_incomplete_batch_keeps_finished_requests_and_resubmits_remainder(
    in_process_project, batches, status
):
    batches.scripted_outcomes = [(status, 2)]
    assert parallel(request_item_reply, "abcde", batch=True) == [f"re {item}" for item in "abcde"]
    assert (batches.sizes, len(batches.executed_requests)) == ([5, 3], 5)


def test_rejected_batch_stops_run_with_server_message(in_process_project, server, batches):
    batches.scripted_outcomes = [("failed", 0)]
    with pytest.raises(ModelError, match="Enqueued token limit"):
        parallel(request_item_reply, "ab", batch=True, errors="return")
    assert server.files == {}
    assert parallel(request_item_reply, "ab", batch=True) == ["re a", "re b"]


def test_ctrl_c_prints_resume_hint_and_rerun_resumes_batch(preloaded_project, batches):
    batches.paused = True
    with start_batch_script(preloaded_project) as process:
        wait_until(lambda: has_batch_in_progress(batches))
        process.send_signal(signal.SIGINT)
        assert "Run the same command again" in process.communicate()[1] and process.returncode == 130
    batches.paused = False
    assert (preloaded_project.run(BATCH_SCRIPT).stdout, batches.sizes) == (BATCH_SCRIPT_OUTPUT, [3, 3])


def test_kill_before_batch_id_is_stored_does_not_submit_twice(preloaded_project, server, batches):
    gate = threading.Event()
    batches.on_create = lambda: server.wait(0, gate)
    with start_batch_script(preloaded_project) as process:
        wait_until(lambda: batches.by_id)
        process.kill()
    gate.set()
    # Fills one page of the batch list.
    batches.by_id |= {f"other{n}": {"id": f"other{n}", "created_at": 2**31} for n in range(3)}
    assert (preloaded_project.run(BATCH_SCRIPT).stdout, batches.sizes, server.files) == (
        BATCH_SCRIPT_OUTPUT,
        [3, 3],
        {},
    )


def test_ambiguous_submission_failure_does_not_submit_twice(in_process_project, server, batches, monkeypatch):
    batches.on_create = lambda: Failure(502, "Bad gateway")
    assert (parallel(request_item_reply, "a", batch=True), batches.sizes) == (["re a"], [1])

    batches.on_create = lambda: batches.by_id.clear() or Failure(502, "Bad gateway")
    with pytest.raises(ModelError, match="may or may not"):
        parallel(request_item_reply, "b", batch=True)
    batches.on_create = lambda: None
    monkeypatch.setattr(tracker, "UNLISTED_TIMEOUT", 0)
    assert (parallel(request_item_reply, "b", batch=True), len(batches.executed_requests), server.files) == (
        ["re b"],
        2,
        {},
    )


def test_racing_processes_submit_each_request_once(project, server, batches, monkeypatch):
    upload, barrier = routes.ROUTES["POST /v1/files"], threading.Barrier(2)

    def upload_after_barrier(server, request):
        if not batches.by_id:
            barrier.wait(60)
        return upload(server, request)

    monkeypatch.setitem(routes.ROUTES, "POST /v1/files", upload_after_barrier)
    with start_batch_script(project) as first_process, start_batch_script(project) as second_process:
        assert [first_process.communicate()[0], second_process.communicate()[0]] == [BATCH_SCRIPT_OUTPUT] * 2
    assert (sum(batches.sizes), server.files) == (6, {})


def test_batch_polling_survives_server_outage(in_process_project, batches, monkeypatch):
    route, outage = "GET /v1/batches/([^/]+)", [Failure(503, "Down", headers={"x-should-retry": "false"})] * 2
    retrieve = routes.ROUTES[route]
    monkeypatch.setitem(routes.ROUTES, route, lambda *args: outage.pop() if outage else retrieve(*args))
    assert (parallel(request_item_reply, "a", batch=True), batches.sizes, outage) == (["re a"], [1], [])


def test_batch_replies_stay_cached_after_script_change_until_forgotten(preloaded_project, server, batches):
    batches.paused = True
    with start_batch_script(preloaded_project) as process:
        wait_until(lambda: has_batch_in_progress(batches))
        process.kill()
    batches.paused = False
    preloaded_project.run(BATCH_SCRIPT.replace('"abc"', '"z"'))
    assert server.files == {}

    def is_cached(text):
        return any(
            text in file.read_bytes() for file in (preloaded_project.conversations / ".cache").iterdir()
        )

    assert is_cached(b"re c one")
    preloaded_project.chatscript("cache", "forget", "item/c", "--yes")
    assert not is_cached(b"re c one") and not is_cached(b"item/c")
    assert preloaded_project.run(BATCH_SCRIPT.replace(", batch=True", "")).stdout == BATCH_SCRIPT_OUTPUT
    assert sorted(get_unbatched_prompts(server)) == ["a two", "b two", "c one", "c two"]
