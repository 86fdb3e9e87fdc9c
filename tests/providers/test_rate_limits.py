"""Rate limiting, tested with a fake clock and simulated servers."""

import heapq
import itertools
import random
from collections import Counter, deque

import pytest
from support.conversations import start_conversation
from support.fake import Answer, Failure, FakeServer

from chatscript import configure, embed, parallel
from chatscript.providers import rate_limit


class FakeClock:
    """A replacement for the `time` module. `sleep` runs the scheduled callbacks that become due."""

    def __init__(self):
        self.now = 1000.0
        self.scheduled = []
        self._sequence_numbers = itertools.count()

    def monotonic(self):
        return self.now

    def call_later(self, seconds, callback):
        heapq.heappush(self.scheduled, (self.now + seconds, next(self._sequence_numbers), callback))

    def sleep(self, seconds):
        end_time = self.now + seconds + 0.0002  # a real sleep also overshoots
        while self.scheduled and self.scheduled[0][0] <= end_time:
            self.now, _, callback = heapq.heappop(self.scheduled)
            callback()
        self.now = end_time


@pytest.fixture
def clock(in_process_project, monkeypatch):
    monkeypatch.setattr(rate_limit, "time", clock := FakeClock())
    return clock


# Each limiter maps a request's time to None (accepted) or to the retry delay in seconds.


def create_fixed_window(rate, window_seconds=1):
    counts = Counter()

    def get_retry_delay(now):
        counts[now // window_seconds] += 1
        return (
            window_seconds - now % window_seconds
            if counts[now // window_seconds] > rate * window_seconds
            else None
        )

    return get_retry_delay


def create_sliding_window(rate, window_seconds=1):
    accepted_times = deque(maxlen=round(rate * window_seconds))

    def get_retry_delay(now):
        if len(accepted_times) == accepted_times.maxlen and accepted_times[0] > now - window_seconds:
            return accepted_times[0] + window_seconds - now
        return accepted_times.append(now)

    return get_retry_delay


def create_token_bucket(rate, window_seconds=1):
    full_at = 0

    def get_retry_delay(now):
        nonlocal full_at
        if (retry_delay := full_at + 1 / rate - window_seconds - now) > 0:
            return retry_delay
        full_at = max(full_at, now) + 1 / rate
        return None

    return get_retry_delay


def simulate_workers(clock, limiter, item_count, worker_count, latency=0.2, retry_after=True):
    """Simulate workers that retry like the client. Return elapsed seconds and the most 429s for one item."""
    rate_limiter, rng, start_time = rate_limit.RateLimiter(), random.Random(1), clock.now
    ready_queue, remaining_count, max_rejections = deque([0] * worker_count), item_count - worker_count, 0

    def finish_item():
        nonlocal remaining_count
        remaining_count -= 1
        ready_queue.extend([0] * (remaining_count >= 0))

    def schedule_retry(request_time, retry_delay, rejection_count):
        rate_limiter.record_rejection(request_time, retry_delay)
        delay = retry_delay or min(0.5 * 2 ** (rejection_count - 1), 20) * rng.uniform(0.75, 1)
        clock.call_later(delay, lambda: ready_queue.append(rejection_count))

    while ready_queue or clock.scheduled:
        if not ready_queue:
            clock.sleep(clock.scheduled[0][0] - clock.now)
            continue
        rejection_count, request_time = ready_queue.popleft(), rate_limiter.wait_for_slot(0)
        if (retry_delay := limiter(request_time)) is None:
            clock.call_later(latency * rng.uniform(0.8, 1.2), finish_item)
        else:
            max_rejections = max(max_rejections, rejection_count + 1)
            rejection = (request_time, retry_delay if retry_after else None, rejection_count + 1)
            clock.call_later(0.02, lambda rejection=rejection: schedule_retry(*rejection))
        clock.sleep(0.0005)
    return clock.now - start_time, max_rejections


@pytest.mark.slow
@pytest.mark.parametrize("retry_after", [True, False])
@pytest.mark.parametrize("worker_count", [16, 64, 256])
@pytest.mark.parametrize("create_limiter", [create_fixed_window, create_sliding_window, create_token_bucket])
def test_throughput_approaches_per_second_limit(clock, create_limiter, worker_count, retry_after):
    seconds, max_rejections = simulate_workers(
        clock, create_limiter(50), 2000, worker_count, retry_after=retry_after
    )
    assert max_rejections <= 8 and 2000 / seconds >= 0.85 * 50


@pytest.mark.slow
@pytest.mark.parametrize("retry_after", [True, False])
@pytest.mark.parametrize("rpm", [20, 500, 3000])
@pytest.mark.parametrize("create_limiter", [create_fixed_window, create_sliding_window, create_token_bucket])
def test_throughput_approaches_per_minute_limit(clock, create_limiter, rpm, retry_after):
    seconds, max_rejections = simulate_workers(
        clock, create_limiter(rpm / 60, 60), rpm * 8, 16, retry_after=retry_after
    )
    assert max_rejections <= 8 and rpm * 8 / (seconds / 60) >= 0.85 * rpm


@pytest.mark.parametrize("create_limiter", [create_fixed_window, create_sliding_window, create_token_bucket])
def test_throughput_stays_near_low_limit(clock, create_limiter):
    seconds, max_rejections = simulate_workers(clock, create_limiter(2), 200, 16)
    assert max_rejections <= 8 and 200 / seconds >= 0.75 * 2


def test_throughput_recovers_after_limit_is_lifted(clock):
    limiter, lift_time = create_token_bucket(5), clock.now + 20
    seconds, _ = simulate_workers(clock, lambda now: limiter(now) if now < lift_time else None, 5000, 16)
    assert seconds < 20 + 30 + 5000 / (16 / 0.2)


def request_reply(item, **options):
    return start_conversation(str(item), f"item/{item}", **options).assistant()


@pytest.mark.parametrize("source", ["configure", "environment"])
def test_rpm_is_shared_per_server_and_excludes_replays(clock, monkeypatch, source):
    configure(rpm=6 if source == "configure" else 60)
    monkeypatch.setenv("CHATSCRIPT_RPM", "6" if source == "environment" else "60")
    start_time = clock.now
    for _ in range(2):
        parallel(request_reply, range(5))
    with FakeServer() as other_server:
        request_reply("elsewhere", base_url=other_server.url)
    assert clock.now - start_time == pytest.approx(40, abs=0.1)


@pytest.mark.allow_violations("Unsupported parameter: 'max_tokens'")
def test_tpm_counts_actual_token_usage(clock, server):
    server.responder = lambda request: Answer("ok", usage=(400, 100))
    configure(tpm=1000)
    start_time = clock.now
    parallel(lambda n: request_reply(n, max_tokens=5000), range(3), workers=1)
    assert clock.now - start_time == pytest.approx(60, abs=0.1)


def test_tpm_limits_size_and_rate_of_embedding_requests(clock, server):
    configure(tpm=1000)
    start_time = clock.now
    embed([letter * 1600 for letter in "abcde"])  # the server counts 401 tokens for each
    assert [len(request.body["input"]) for request in server.requests] == [2, 2, 1]
    assert clock.now - start_time == pytest.approx(4 * 401 * 60 / 1000, abs=0.1)


def test_tpm_refunds_overestimated_tokens(clock):
    configure(tpm=600)
    rate_limiter = rate_limit.RateLimiter()
    rate_limiter.wait_for_slot(100)
    start_time = rate_limiter.wait_for_slot(100)
    for _ in range(2):
        rate_limiter.adjust_tokens(-90)
    rate_limiter.wait_for_slot(100)
    assert rate_limiter.wait_for_slot(0) - start_time == pytest.approx(2, abs=0.1)


def test_tpm_spaces_concurrent_requests_by_estimated_tokens(clock):
    configure(tpm=600)
    rate_limiter = rate_limit.RateLimiter()
    starts = [rate_limiter.wait_for_slot(tokens) for tokens in (100, 300, 10)]
    assert [start - starts[0] for start in starts] == pytest.approx([0, 10, 40], abs=0.1)


def test_http_429_delays_other_conversations(clock, server):
    server.script(Failure(429, "Slow down.", headers={"retry-after-ms": 1}))
    start_time = clock.now
    parallel(request_reply, range(6), workers=1)
    assert clock.now - start_time > 0.5


@pytest.mark.parametrize("flag", ["--rpm=1", "--tpm=15"])
def test_rpm_and_tpm_flags_delay_second_request(preloaded_project, flag):
    source = """
        import sys
        from chatscript.core import events
        from chatscript.core.run import get_run

        get_run().listeners.append(lambda event: isinstance(event, events.Notice) and sys.exit())
        for name in "ab":
            bot = Conversation(name)
            bot.user("hi")
            bot.assistant()
    """
    result = preloaded_project.run(source, flag)
    assert result.requests == 1 and "s for the rate limit" in result.stderr
