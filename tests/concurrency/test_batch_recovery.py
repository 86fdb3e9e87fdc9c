"""parallel(batch=True) when a file of results is missing, and when another machine submitted the batch."""

import pytest
from support.batch_api import request_item_reply
from support.fake import Failure, routes

from chatscript import ModelError, configure, parallel
from chatscript.concurrency.batch import tracker

pytestmark = [
    pytest.mark.usefixtures("in_process_project", "batches"),
    pytest.mark.allow_violations("No such File"),  # two machines may both delete an input file
]


@pytest.fixture
def download_failures(monkeypatch):
    """The failures with which the server answers the next downloads."""
    route, failures = "GET /v1/files/([^/]+)/content", [Failure(404, "Not found.")]
    download = routes.ROUTES[route]
    monkeypatch.setitem(routes.ROUTES, route, lambda *args: failures.pop() if failures else download(*args))
    return failures


@pytest.fixture
def uncollected_batch(download_failures, monkeypatch):
    """A finished batch of the items "a" and "b", whose run stopped because its output answered 404."""
    monkeypatch.setattr(tracker, "MISSING_FILE_TIMEOUT", 0)
    with pytest.raises(ModelError, match="Run again later"):
        run_job()


def run_job(items="ab"):
    return parallel(request_item_reply, items, batch=True)


def test_output_that_answers_404_once_is_read_at_next_poll(server, batches, download_failures):
    assert (run_job(), batches.sizes, server.files, download_failures) == (["re a", "re b"], [2], {}, [])


def test_missing_output_is_read_by_next_run(server, batches, uncollected_batch):
    assert (run_job(), batches.sizes, server.files) == (["re a", "re b"], [2], {})


def test_expired_output_is_requested_again(batches, download_failures, monkeypatch):
    monkeypatch.setattr(tracker, "RETENTION_SECONDS", -1)
    assert (run_job(), batches.sizes) == (["re a", "re b"], [2, 2])


def test_other_machine_adopts_batch_and_leaves_results_for_submitter(server, batches, uncollected_batch):
    configure(dir="other-machine")
    assert run_job("ba") == ["re b", "re a"]
    configure(dir="conversations")
    assert (run_job(), batches.sizes, server.files) == (["re a", "re b"], [2], {})


def test_batch_of_other_requests_is_not_adopted(batches, uncollected_batch):
    configure(dir="other-machine")
    assert (run_job("cd"), batches.sizes) == (["re c", "re d"], [2, 2])


def test_adopted_batch_without_output_is_submitted_again(batches, uncollected_batch, download_failures):
    configure(dir="other-machine")
    download_failures.append(Failure(404, "Not found."))
    assert (run_job(), batches.sizes) == (["re a", "re b"], [2, 2])
