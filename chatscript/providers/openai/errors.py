"""Converting the exceptions of the OpenAI SDK and its HTTP client into a `Failure`."""

import email.utils
import re
import time
from collections.abc import Iterable

import httpx2
import openai

from chatscript.core.run import get_run
from chatscript.core.text import MIN_SECRET_LENGTH, mask_values
from chatscript.providers.failures import Failure
from chatscript.providers.openai.wire_format import ServerError
from chatscript.providers.retry_policy import RetryPolicy

CONNECTION_ERRORS = (openai.APIConnectionError, httpx2.HTTPError)
MAX_RETRY_AFTER = 120  # seconds; a longer Retry-After fails the request immediately
_PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


def classify_error(error: Exception, secrets: Iterable[str]) -> Failure:
    """Return `error` as a `Failure` with `secrets` masked. Re-raise it if the request did not cause it."""
    failure = _convert_exception(error)
    # A short API key, such as the placeholder "ollama", is masked only in authentication errors.
    min_length = 3 if failure.status in (401, 403) else MIN_SECRET_LENGTH
    return failure._replace(message=mask_values(failure.message, secrets, min_length)[:1000])


def _convert_exception(error: Exception) -> Failure:
    cause = error.__cause__ if isinstance(error, openai.APIConnectionError) else error
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
        retries = get_run().get_component(RetryPolicy).unreachable_retries
        return Failure("No connection", str(cause), retries=retries, unreachable=True)
    if isinstance(cause, httpx2.TimeoutException):
        return Failure("No answer in time", code="timeout")
    if isinstance(error, CONNECTION_ERRORS):
        return Failure("A broken connection", str(cause or error), retries=2)
    if isinstance(error, openai.APIStatusError):
        return _convert_status_error(error)
    if isinstance(error, ServerError | openai.APIError):
        return _parse_error_body("An error", error.body)
    if isinstance(error, _PARSE_ERRORS):
        return Failure("An answer that is not a reply", f"{type(error).__name__}: {error}")
    raise error


def _convert_status_error(error: openai.APIStatusError) -> Failure:
    status, headers = error.status_code, error.response.headers
    summary = "A rate limit (HTTP 429)" if status == 429 else f"HTTP {status}"
    failure = _parse_error_body(summary, error.body)._replace(status=status)
    delay = _parse_retry_after(headers)
    if delay and delay > MAX_RETRY_AFTER:
        return failure._replace(summary=f"{summary}, with a wait of {delay:.0f} s,")
    is_transient = status in (408, 409, 429) or (status >= 500 and status != 501)
    is_permanent = failure.no_credit or failure.exceeds_token_limit
    if is_transient and not is_permanent and headers.get("x-should-retry") != "false":
        return failure._replace(retries=8 if status == 429 else 3, retry_after=delay)
    return failure


def _parse_error_body(summary: str, body: object) -> Failure:
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    if not isinstance(body, dict):
        return Failure(summary, str(body or ""))
    message = str(body.get("message") or body.get("detail") or body)
    code = f"{body.get('code') or ''} {body.get('type') or ''}"
    return Failure(summary, message, code=code, param=str(body.get("param") or ""))


def _parse_retry_after(headers: httpx2.Headers) -> float | None:
    """Return the delay in seconds that `headers` request, if any."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "").strip(), re.ASCII):
            return float(value) * unit
    date = email.utils.parsedate_tz(headers.get("retry-after"))
    return max(0, email.utils.mktime_tz(date) - time.time()) if date else None
