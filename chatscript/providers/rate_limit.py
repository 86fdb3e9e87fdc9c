"""Rate limiting: one limiter for each server, shared by all conversations.

`rpm` and `tpm` space requests evenly. Otherwise the rate is unlimited until an HTTP 429. It then drops to
slightly below the rate that the server was accepting, and grows at an increasing speed until the next 429.
"""

import math
import threading
import time
from collections import deque

from chatscript.core import events
from chatscript.core.cancellation import raise_if_cancelled
from chatscript.core.credentials import is_local_model
from chatscript.core.forking import register_resettable
from chatscript.core.run import emit, get_run
from chatscript.core.settings import Settings

BURST_SECONDS = 1.0  # 429s for requests that start within this time of a 429 count as the same event
HISTORY_SECONDS = 12  # how long start times are kept, so that a late 429 can still measure the rate
OVERSLEEP_TOLERANCE = 0.02  # seconds; a start this late counts as on time, so sleep() does not lower the rate
NOTICE_THRESHOLD = 2  # seconds; a longer wait is reported to the user
POLL_INTERVAL = 0.25  # seconds between checks for cancellation and for a changed rate

# After a 429, the rate is set from the number of requests that were accepted in the preceding second.
MIN_SAMPLE_SIZE = 5  # the fewest accepted requests that count as a measurement
SAFETY_FACTOR = 0.93  # the fraction of the measured rate to use
# Without a measurement, the previous rate is multiplied by a backoff factor and clamped.
BACKOFF_FACTOR, SLOW_BACKOFF_FACTOR = 0.7, 0.5  # the second applies at 1 request per second or less
MIN_BACKOFF_RATE, MAX_BACKOFF_RATE = 0.05, 10  # requests per second
# After t seconds with no 429, the rate has grown by exp(LINEAR_GROWTH * t + QUADRATIC_GROWTH * t**2).
LINEAR_GROWTH, QUADRATIC_GROWTH = 0.015, 0.004  # this undoes SAFETY_FACTOR in 3 s, and doubles in 11 s
MAX_GROWTH_SECONDS = 300  # limits t, so that exp() cannot overflow


class RateLimiter:
    """Spaces the requests to one server, and adapts their rate to its 429 responses."""

    def __init__(self) -> None:
        self._queue_lock = threading.Lock()  # threads queue on it, and only its holder polls the clock
        self._lock = threading.Lock()
        self._last_start_time = -math.inf
        self._token_debt = 0  # the last request's share of `tpm`, with later corrections
        self._paused_until = 0.0
        self._start_times: deque[float] = deque()  # of recent requests that got no 429
        self._refused_at = -math.inf
        self._rate = self._previous_rate = math.inf  # requests per second, at that 429

    def wait_for_slot(self, token_estimate: int) -> float:
        """Block until a request of `token_estimate` tokens may start, and return its start time."""
        rpm, tpm = get_run().config.get_limit("rpm"), get_run().config.get_limit("tpm")
        with self._queue_lock:
            is_reported = False
            while True:
                due_time, now = self._compute_next_start_time(rpm, tpm), time.monotonic()
                if (delay := due_time - now) <= 0:
                    break
                raise_if_cancelled()
                if delay > NOTICE_THRESHOLD and not is_reported:
                    is_reported = True
                    emit(events.Notice(f"Waiting {delay:.0f} s for the rate limit"))
                time.sleep(min(delay, POLL_INTERVAL))
            with self._lock:
                self._last_start_time = due_time if now - due_time < OVERSLEEP_TOLERANCE else now
                self._token_debt = token_estimate + min(self._token_debt, 0)  # an overestimate carries over
                self._start_times.append(now)
                while self._start_times[0] < now - HISTORY_SECONDS:
                    self._start_times.popleft()
            return now

    def _compute_current_rate(self) -> float:
        elapsed = min(max(0, time.monotonic() - self._refused_at - BURST_SECONDS), MAX_GROWTH_SECONDS)
        return self._rate * math.exp(LINEAR_GROWTH * elapsed + QUADRATIC_GROWTH * elapsed**2)

    def _compute_next_start_time(self, rpm: float | None, tpm: float | None) -> float:
        token_interval = 60 * self._token_debt / tpm if tpm else 0
        interval = max(1 / self._compute_current_rate(), 60 / rpm if rpm else 0, token_interval)
        return max(self._last_start_time + interval, self._paused_until)

    def get_delay(self) -> float:
        """Return the seconds until the next request may start."""
        rpm, tpm = get_run().config.get_limit("rpm"), get_run().config.get_limit("tpm")
        return max(0, self._compute_next_start_time(rpm, tpm) - time.monotonic())

    def adjust_tokens(self, token_delta: int) -> None:
        """Record that a request used `token_delta` more tokens than estimated (fewer, if negative)."""
        with self._lock:
            self._token_debt += token_delta

    def record_rejection(self, start_time: float, retry_after: float | None) -> None:
        """Reduce the rate, because the request that started at `start_time` got a 429."""
        with self._lock:
            if start_time in self._start_times:
                self._start_times.remove(start_time)
            now = time.monotonic()
            if start_time > self._refused_at + BURST_SECONDS:
                self._refused_at, self._previous_rate = now, self._compute_current_rate()
            accepted_count = sum(
                self._refused_at - 1 < start <= self._refused_at for start in self._start_times
            )
            if accepted_count >= MIN_SAMPLE_SIZE:
                self._rate = accepted_count * SAFETY_FACTOR
            else:  # the server accepts almost nothing, so its Retry-After applies to all requests
                factor = BACKOFF_FACTOR if self._previous_rate > 1 else SLOW_BACKOFF_FACTOR
                self._rate = max(min(self._previous_rate * factor, MAX_BACKOFF_RATE), MIN_BACKOFF_RATE)
                self._paused_until = max(self._paused_until, now + (retry_after or 0))


class RateLimiters:
    """A component of the run: its rate limiter for each server."""

    def __init__(self) -> None:
        self.by_server: dict[str, RateLimiter] = {}
        register_resettable(self)

    def reset_after_fork(self) -> None:
        self.by_server.clear()


def get_rate_limiter(settings: Settings) -> RateLimiter:
    """Return the active run's rate limiter for the server, or the local model, that `settings` name."""
    server = settings.model if is_local_model(settings.model) else settings.server.public_url
    limiters = get_run().get_component(RateLimiters).by_server
    return limiters.get(server) or limiters.setdefault(server, RateLimiter())
