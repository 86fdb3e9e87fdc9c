"""Detecting a model that fails every request, so that a job stops instead of retrying each of its items."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from chatscript.core.forking import register_resettable
from chatscript.core.run import get_run
from chatscript.core.settings import Settings
from chatscript.providers.failures import Failure

MAX_FAILED_REQUESTS = 20  # consecutive, each after all its retries; a few items may fail by their content
# HTTP 429 slows the attempts down, so it is judged by time too: a limit per minute must have been reset.
MAX_REJECTIONS, MAX_REJECTION_SECONDS = 9, 65
RESET_SECONDS = 180  # failures that are further apart are not consecutive


class CircuitBreaker:
    """Counts the consecutive transient failures of one model at one server."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._in_flight_count = self._failed_request_count = self._rejection_count = 0
        self._first_failure_time = self._last_failure_time = -math.inf

    @contextmanager
    def track_attempt(self) -> Iterator[None]:
        """Count the block as an attempt in flight. If it succeeds, the earlier failures are discarded."""
        with self._lock:
            self._in_flight_count += 1
        try:
            yield
            self._last_failure_time = -math.inf
        finally:
            with self._lock:
                self._in_flight_count -= 1

    def record_failure(self, failure: Failure, is_last_attempt: bool) -> str:
        """Count a failed attempt. Return why every other request would fail too, or ""."""
        if not failure.is_outage:
            return ""
        # A rerun sends only the requests that failed before, which may have failed because of their content.
        if (failure.status or 0) >= 500 and get_run().budget.saved.take_count:
            return ""
        with self._lock:
            now = time.monotonic()
            if now - self._last_failure_time > RESET_SECONDS:
                self._first_failure_time, self._failed_request_count, self._rejection_count = now, 0, 0
            self._last_failure_time = now
            self._failed_request_count += is_last_attempt
            self._rejection_count += failure.status == 429
            duration = now - self._first_failure_time
            if is_last_attempt and self._failed_request_count >= MAX_FAILED_REQUESTS:
                return f"The last {self._failed_request_count} requests all failed"
            # A server that limits concurrency rejects the others for as long as a slow request takes.
            is_rejecting_all = self._rejection_count >= MAX_REJECTIONS and not self._in_flight_count
            if is_rejecting_all and duration >= MAX_REJECTION_SECONDS:
                self._last_failure_time = -math.inf  # a caller that continues has its retries again
                return f"No request has succeeded for {duration:.0f} s"
            return ""


class CircuitBreakers:
    """A component of the run: its circuit breaker for each server and model."""

    def __init__(self) -> None:
        self.by_server_and_model: dict[tuple[str, str], CircuitBreaker] = {}
        register_resettable(self)

    def reset_after_fork(self) -> None:
        self.by_server_and_model.clear()


def get_circuit_breaker(settings: Settings) -> CircuitBreaker:
    """Return the active run's circuit breaker for the server and model of `settings`."""
    breakers = get_run().get_component(CircuitBreakers).by_server_and_model
    return breakers.setdefault((settings.server.public_url, settings.model), CircuitBreaker())
