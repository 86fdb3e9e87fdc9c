"""`Broker`: ordering, queue limits, rate limiting, error handling and shutdown."""

import threading
import time
from concurrent.futures import wait

import pytest
from support.conversations import read_transcript_lines, wait_until
from support.fake import Answer, Failure

import chatscript
from chatscript import Broker, BudgetExceeded, ConfigError, Conversation, ModelError, NotRecorded, Window
from chatscript.replay.transcript import rendering

LONG_INTERVAL = 100_000  # an interval that would hang the test if it were waited for


@pytest.fixture
def bot(in_process_project, server):
    """A conversation whose server replies with the prompt in upper case."""
    server.responder = lambda request: request.prompt.upper()
    return Conversation("bot")


@pytest.fixture
def gate(server):
    """An event that blocks the server's first reply until it is set."""
    server.script(Answer("A", gate=(gate := threading.Event())))
    yield gate
    gate.set()


def get_message_contents(conversation):
    return [message.content for message in conversation.messages]


def test_broker_answers_in_order_and_passes_messages_unchanged_to_callbacks(bot, server, gate):
    callback_events, extra = [], object()

    def on_ask(message):
        callback_events.append(("ask", message.text, message.extra, len(server.requests)))

    with Broker(
        bot, on_ask, lambda message, reply: callback_events.append(("answer", message.text, reply))
    ) as broker:
        futures = [broker.put("a", extra), broker.put(" b\n")]
        wait_until(lambda: server.requests)
        assert callback_events == [("ask", "a", extra, 0)]
        gate.set()
    assert [future.result(0) for future in futures] == ["A", " B\n"]
    assert callback_events[1:] == [("answer", "a", "A"), ("ask", " b\n", None, 1), ("answer", " b\n", " B\n")]
    with pytest.raises(ConfigError, match="closed"):
        broker.put("c")


@pytest.mark.parametrize(("when_full", "expected_prompts"), [("drop_oldest", "acd"), ("reject", "abc")])
def test_full_queue_cancels_futures_of_dropped_messages(bot, server, gate, when_full, expected_prompts):
    with Broker(bot, max_queue=2, when_full=when_full) as broker:
        futures = {"a": broker.put("a")}
        wait_until(lambda: server.requests)
        futures |= {text: broker.put(text) for text in "bcd"}
        assert broker.full
        gate.set()
    assert not wait(futures.values(), timeout=0).not_done
    assert "".join(text for text, future in futures.items() if not future.cancelled()) == expected_prompts
    assert "".join(request.prompt for request in server.requests) == expected_prompts


def test_full_queue_blocks_producer(bot, server, gate):
    with Broker(bot, max_queue=1) as broker:
        producer = threading.Thread(target=lambda: [broker.put(text) for text in "abc"])
        producer.start()
        wait_until(lambda: server.requests and broker.full)
        producer.join(0.1)
        assert producer.is_alive()
        gate.set()
        producer.join()
    assert get_message_contents(bot) == list("aAbBcC")


def test_put_on_full_unstarted_broker_raises_unless_queue_is_unbounded(bot):
    bounded, unbounded = Broker(bot, max_queue=1), Broker(bot, max_queue=0)
    bounded.put("a")
    with pytest.raises(ConfigError, match=r"start\(\)"):
        bounded.put("b")
    futures = [unbounded.put("x") for _ in range(12)]
    assert not unbounded.full
    unbounded.close()
    assert [future.result(0) for future in futures] == ["X"] * 12


def test_interval_delays_only_live_requests(bot, server):
    start_times = []
    with Broker(bot, on_ask=lambda _: start_times.append(time.monotonic()), interval=0.1) as broker:
        for text in "abc":
            broker.put(text)
    assert start_times[1] - start_times[0] >= 0.1 and start_times[2] - start_times[1] >= 0.1
    with Broker(
        replay_bot := Conversation("bot"), on_ask=start_times.append, interval=LONG_INTERVAL
    ) as broker:
        for text in "abcd":
            broker.put(text)
    assert (
        get_message_contents(replay_bot) == list("aAbBcCdD")
        and len(server.requests) == 4
        and len(start_times) == 7
    )


def test_close_without_drain_cancels_message_waiting_for_interval(bot, server):
    asked_texts = []
    broker = Broker(
        bot, on_ask=lambda message: asked_texts.append(message.text), interval=LONG_INTERVAL
    ).start()
    first, *pending_futures = [broker.put(text) for text in "abc"]
    wait_until(lambda: get_message_contents(bot) == ["a", "A", "b"])
    broker.close(drain=False)
    assert first.result(0) == "A" and all(future.cancelled() for future in pending_futures)
    assert asked_texts == ["a"] and get_message_contents(bot) == ["a", "A"] and len(server.requests) == 1


def test_in_flight_request_completes_after_close(bot, server, gate):
    broker = Broker(bot).start()
    first, second = broker.put("a"), broker.put("b")
    second.add_done_callback(lambda _: gate.set())
    wait_until(lambda: server.requests)
    broker.close(drain=False)
    assert first.result(0) == "A" and second.cancelled()


def test_message_with_cancelled_future_is_not_sent(bot):
    broker = Broker(bot)
    assert broker.put("a").cancel()
    broker.put("b")
    broker.close()
    assert get_message_contents(bot) == ["b", "B"]


def test_failed_request_keeps_worker_running_and_history_consistent(bot, server):
    errors = []
    bot.user("context")
    server.script(Failure(400, "no"), Answer("never", finish="refusal"))
    with Broker(bot, on_error=lambda message, error: errors.append((message.text, error))) as broker:
        a, b, c = [broker.put(text) for text in "abc"]
    assert errors == [("a", a.exception()), ("b", b.exception())] and isinstance(a.exception(), ModelError)
    assert c.result(0) == "C" and get_message_contents(bot) == ["context", "c", "C"]


def test_callback_exceptions_are_logged_and_do_not_stop_broker(bot, caplog):
    def raise_config_error(*_):
        raise ConfigError("oops")

    with Broker(bot, raise_config_error, raise_config_error, raise_config_error) as broker:
        futures = [broker.put(text) for text in "ab"]
    assert [future.result(0) for future in futures] == ["A", "B"]
    assert caplog.text.count("Broker 'bot': oops") == 4


@pytest.mark.parametrize(
    ("failure", "limits", "error_type"),
    [
        (Failure(401, "bad key", "invalid_api_key"), {}, ModelError),
        (Failure(429, "no credit", "insufficient_quota"), {}, ModelError),
        (None, {"mode": "offline"}, NotRecorded),
        (None, {"max_requests": 0}, BudgetExceeded),
    ],
)
def test_fatal_error_stops_broker(bot, server, failure, limits, error_type):
    server.responder = lambda _: failure
    chatscript.configure(**limits)
    broker = Broker(bot)
    first, second = broker.put("a"), broker.put("b")
    for operation in (broker.run, broker.join, broker.close, lambda: broker.put("c")):
        with pytest.raises(error_type):
            operation()
    assert isinstance(first.exception(0), error_type) and second.cancelled()
    assert len(server.requests) == bool(failure) and not bot.messages


def test_callbacks_run_on_calling_thread_and_may_call_put_and_close(bot):
    def on_answer(message, reply):
        assert threading.current_thread() is threading.main_thread()
        if reply == "A":
            broker.put("b"), broker.put("c")
        elif reply == "B":
            broker.close()
            futures_after_close.append(broker.put("d"))

    futures_after_close, broker = [], Broker(bot, on_answer=on_answer, max_queue=1)
    broker.put("a")
    broker.run()
    assert get_message_contents(bot) == list("aAbBcC") and futures_after_close[0].cancelled()


def test_ctrl_c_during_run_cancels_pending_messages(bot):
    def raise_keyboard_interrupt(_):
        raise KeyboardInterrupt

    broker = Broker(bot, on_ask=raise_keyboard_interrupt)
    futures = [broker.put(text) for text in "ab"]
    with pytest.raises(KeyboardInterrupt):
        broker.run()
    assert all(future.done() for future in futures) and not bot.messages


@pytest.mark.parametrize(
    ("memory", "expected_message_count"), [(None, 20), ([Window(messages=4)], 4), ([], 30)]
)
def test_default_window_keeps_system_message(in_process_project, server, memory, expected_message_count):
    bot = Conversation("bot", memory=memory)
    bot.system("rules")
    with Broker(bot) as broker:
        for number in range(15):
            broker.put(str(number))
    messages = server.requests[-1].body["messages"]
    assert (
        len(messages) == expected_message_count
        and messages[0]["content"] == "rules"
        and len(bot.messages) == 31
    )


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [({"when_full": "drop"}, "drop_oldest"), ({"max_queue": -1}, "0 for no"), ({"interval": "2"}, "seconds")],
)
def test_invalid_broker_options_raise_config_error(bot, options, expected_error):
    with pytest.raises(ConfigError, match=expected_error):
        Broker(bot, **options)


def test_broker_answers_while_transcript_is_rendering(bot, in_process_project, monkeypatch):
    rendering_started, answered, render = threading.Event(), threading.Event(), rendering.render_transcript

    def render_after_answer(*args):
        rendering_started.set()
        answered.wait()
        return render(*args)

    monkeypatch.setattr(rendering, "render_transcript", render_after_answer)
    with Broker(bot) as broker:
        broker.put("a").result()
        rendering_started.wait()
        try:
            assert broker.put("b").result(60) == "B"
        finally:
            answered.set()
    wait_until(
        lambda: (
            in_process_project.get_transcript_path("bot").exists()
            and read_transcript_lines(in_process_project) == [["a", "b"]]
        )
    )


def test_unclosed_broker_warns_at_exit_and_saves_finished_turns(project):
    source = f"""
        broker = Broker(Conversation("bot"), interval={LONG_INTERVAL}).start()
        [broker.put(text) for text in "abcd"][0].result()
    """
    result = project.python(source)
    assert "messages in a broker's queue" in result.stderr and result.requests == 1
    assert read_transcript_lines(project) == [["a"]]


def test_default_window_is_removed_when_broker_closes(in_process_project, server):
    bot = Conversation("bot")
    with Broker(bot) as broker:
        for number in range(15):
            broker.put(str(number))
    bot.user("last")
    bot.assistant()
    assert len(server.requests[-1].messages) == 31
