"""Servers that fail every request, or are unreachable for a while."""

import itertools
import threading
from types import SimpleNamespace

import pytest
from support.conversations import start_conversation, wait_until
from support.fake import Answer, Failure, FakeServer

from chatscript import Broker, Conversation, ModelError, parallel
from chatscript.providers import rate_limit, retries

SERVER_ERROR, RATE_LIMIT = Failure(500, "Broken."), Failure(429, "Slow down.")


@pytest.fixture(autouse=True)
def skip_delays(in_process_project, monkeypatch):
    monkeypatch.setattr(retries, "sleep", lambda seconds: None)
    monkeypatch.setattr(rate_limit.RateLimiter, "record_rejection", lambda *_: None)


@pytest.fixture
def slow_attempts(monkeypatch):
    """Make 20 seconds pass between failed attempts, as the rate limiter would."""
    clock = SimpleNamespace(monotonic=itertools.count(step=20).__next__)
    monkeypatch.setattr("chatscript.providers.circuit_breaker.time", clock)


def request_reply(item):
    return start_conversation(str(item), f"item/{item}").assistant()


@pytest.mark.parametrize(
    ("failure", "attempt_count"),
    [(SERVER_ERROR, 4), (Failure(429, "Later.", headers={"retry-after": 3600}), 1)],
)
def test_server_that_fails_every_request_stops_parallel(server, failure, attempt_count):
    server.responder = failure
    with pytest.raises(ModelError, match="requests all failed") as caught:
        parallel(request_reply, range(100), workers=4, errors="return")
    assert caught.value.fatal and failure.message in str(caught.value)
    assert len(server.requests) <= (20 + 4) * attempt_count


def test_failures_between_successes_do_not_stop_parallel(server):
    failure = Failure(500, "Broken.", headers={"x-should-retry": "false"})
    server.responder = lambda request: "ok" if request.prompt == "19" else failure
    assert parallel(request_reply, range(39), workers=1, errors="return").count("ok") == 1


def test_rerun_completes_when_only_the_failing_items_are_left(server):
    failure = Failure(500, "Broken.", headers={"x-should-retry": "false"})
    server.responder = lambda request: failure if int(request.prompt) % 2 else "ok"
    for _ in range(2):
        assert parallel(request_reply, range(50), workers=1, errors="return").count("ok") == 25


def test_rate_limit_that_never_resets_stops_parallel(server, slow_attempts):
    server.responder = RATE_LIMIT
    with pytest.raises(ModelError, match="No request has succeeded"):
        parallel(request_reply, range(100), workers=1, errors="return")
    assert len(server.requests) == 9


def test_rate_limit_during_slow_request_is_not_fatal(server, slow_attempts):
    server.script(Answer("slow", gate=(gate := threading.Event())))
    server.responder = RATE_LIMIT
    (thread := threading.Thread(target=parallel, args=[request_reply, ["slow"]])).start()
    wait_until(lambda: server.requests)
    with pytest.raises(ModelError) as caught:
        request_reply("rejected")
    gate.set()
    thread.join()
    assert not caught.value.fatal


def test_broker_waits_for_unreachable_server(server, monkeypatch):
    port, retry_numbers = server.port, itertools.count(1)
    server.stop()
    restarted_server = FakeServer(port)
    restarted_server.script(Failure(503, "Loading."))
    monkeypatch.setattr(retries, "sleep", lambda _: next(retry_numbers) == 6 and restarted_server.__enter__())
    with Broker(Conversation("bot")) as broker:
        futures = [broker.put(text) for text in "ab"]
    restarted_server.stop()
    assert [future.result() for future in futures] == ["reply 2 to a", "reply 3 to b"]


def test_broker_outlasts_server_errors(server):
    server.script(*[Failure(500, "Broken.", headers={"x-should-retry": "false"})] * 25)
    with Broker(Conversation("bot"), on_error=lambda *_: None) as broker:
        futures = [broker.put("hi") for _ in range(26)]
    assert futures[-1].result() == "reply 26 to hi"
