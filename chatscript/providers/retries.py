"""Sending one request within the run's budget and rate limit, with retries."""

import random
from collections import Counter
from collections.abc import Callable

from chatscript.core import events
from chatscript.core.cancellation import sleep
from chatscript.core.run import emit, get_run
from chatscript.core.settings import Settings
from chatscript.errors import ChatscriptError
from chatscript.providers.circuit_breaker import get_circuit_breaker
from chatscript.providers.failures import Failure
from chatscript.providers.rate_limit import get_rate_limiter
from chatscript.providers.retry_policy import RetryPolicy

MAX_DELAY = 20  # seconds, unless the server asks for more


def send_with_retries[T](
    settings: Settings,
    attempt: Callable[[], T],
    classify: Callable[[Exception], Failure],
    adapt: Callable[[Failure], bool] | None = None,
    token_estimate: int = 0,
    has_api_key: bool = True,
) -> T:
    """Return the result of `attempt`, or raise `ModelError` once its failure allows no more retries.

    An SDK's own retries must be off: they would repeat a request for lack of credit, and after a timeout,
    which may be billed twice. `adapt` may change the request to suit a failure, and returns whether it did.
    """
    rate_limiter, circuit_breaker = get_rate_limiter(settings), get_circuit_breaker(settings)
    retry_counts: Counter[bool] = Counter()  # by `unreachable`: a restarted server may then answer 503
    while True:
        start_time = rate_limiter.wait_for_slot(token_estimate)
        try:
            with circuit_breaker.track_attempt():
                return attempt()
        except ChatscriptError:
            raise
        except Exception as error:
            failure = classify(error)
        if failure.status:  # the request was refused, so it used no tokens
            rate_limiter.adjust_tokens(-token_estimate)
        if adapt and adapt(failure):
            continue
        if failure.status == 429 and failure.retries:
            rate_limiter.record_rejection(start_time, failure.retry_after)
        retry_counts[failure.unreachable] += 1
        retry_count = retry_counts[failure.unreachable]
        is_last_attempt, stop_reason = retry_count > failure.retries, ""
        if get_run().get_component(RetryPolicy).uses_circuit_breaker:
            stop_reason = circuit_breaker.record_failure(failure, is_last_attempt)
        if is_last_attempt or stop_reason:
            raise failure.to_error(settings, has_api_key, stop_reason)
        delay = failure.retry_after or min(0.5 * 2 ** (retry_count - 1), MAX_DELAY) * random.uniform(0.75, 1)
        emit(events.Notice(f"{failure.summary}; retry {retry_count} of {failure.retries} in {delay:.1f} s"))
        sleep(delay)
