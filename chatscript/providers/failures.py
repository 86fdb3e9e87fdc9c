"""Describing a failed request: whether to retry it, and which error to show the user."""

import re
from typing import NamedTuple

from chatscript.core.credentials import is_local_model
from chatscript.core.settings import Settings
from chatscript.errors import ModelError

_NO_CREDIT = re.compile(r"insufficient_quota|billing_not_active|credit_balance|(spend|usage)_limit_exceeded")
_TOO_LONG = re.compile(
    r"context[_ ](length|size|window)|(prompt|input|string)( is)? too long|max(imum)?[-_ ]model[-_ ]len",
    re.IGNORECASE,
)


class Failure(NamedTuple):
    """A failed request, in a form that is independent of the provider."""

    summary: str
    message: str = ""  # the server's error text, with secrets masked
    status: int | None = None
    code: str = ""
    param: str = ""
    retries: int = 0  # the maximum number of retries
    retry_after: float | None = None
    unreachable: bool = False

    @property
    def no_credit(self) -> bool:
        return self.status == 402 or bool(_NO_CREDIT.search(self.code))

    @property
    def exceeds_token_limit(self) -> bool:
        """Whether the request alone is over the server's tokens per minute, so that no wait can help."""
        return self.status == 429 and "request too large" in self.message.lower()

    @property
    def is_outage(self) -> bool:
        """Whether the server is overloaded or broken, as opposed to refusing this particular request."""
        has_outage_status = self.status == 429 or (self.status or 0) >= 500
        return bool(self.retries) or (has_outage_status and not self.exceeds_token_limit)

    def to_error(self, settings: Settings, has_api_key: bool, stop_reason: str = "") -> ModelError:
        """Return the `ModelError` for this failure, with advice. It is fatal if all requests would fail.

        `stop_reason` is a circuit breaker's evidence for that.
        """
        server = "the local model" if is_local_model(settings.model) else settings.server.public_url
        server_text = f"{self.code} {self.message}"
        fatal = True
        if self.no_credit:
            problem, advice = (
                f"The account at {server} has no credit",
                "Add credit or raise its limit, then run again",
            )
        elif self.status == 401 and not has_api_key:
            problem = f"{server} wants an API key"
            advice = (
                "A key goes only to the server that it is set beside: give api_key where you give base_url"
            )
        elif self.status == 401:
            problem, advice = (
                f"{server} refused the API key",
                "Check api_key in openai.json, or OPENAI_API_KEY",
            )
        elif "model_not_found" in self.code or (self.status == 404 and "model" in server_text.lower()):
            problem, advice = (
                f"{server} has no model {settings.model!r}",
                "Choose another with --model or model=",
            )
        elif self.status == 404:
            problem = f"{server} has no such endpoint (HTTP 404)"
            advice = "Check that base_url ends in /v1, and that the server speaks this API (api='chat')"
        elif self.unreachable:
            problem, advice = f"Cannot reach {server}", "Check base_url, and that the server is up"
        elif stop_reason:
            problem = f"{self.summary} from {server}"
            advice = f"{stop_reason}. Check the server's status and the account's limits, then run again"
        else:
            fatal = False
            problem, advice = f"{self.summary} from {server}", "Run again to retry"
            if _TOO_LONG.search(server_text):
                problem = f"The prompt is too long for {settings.model}"
                advice = "Shorten it, or choose a model with a larger context"
            elif self.exceeds_token_limit:
                advice = "Shorten the input, lower max_tokens, or raise the account's rate limit"
            elif self.param == "reasoning_effort" and settings.toolbox and settings.api == "chat":
                advice = "To give this model tools, pass api='responses' or reasoning_effort='none'"
            elif self.status and not self.retries and self.status < 429:
                advice = "Change the request as the server says"
            elif self.code == "timeout":
                advice = "Run again, or allow longer with timeout="
        detail = f": {self.message.rstrip('.')}" if self.message else ""
        return ModelError(f"{problem}{detail}.\n{advice}.", status=self.status, fatal=fatal)
