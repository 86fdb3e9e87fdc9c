"""Replies through the Batch API: a request as a row of an input file, and a delivered response as a take."""

from collections.abc import Callable
from typing import NamedTuple

from chatscript.core import events
from chatscript.core.messages import Json, Take
from chatscript.core.request import OnText, Provider, Request
from chatscript.core.run import emit
from chatscript.providers.failures import Failure
from chatscript.providers.openai import chat, responses
from chatscript.providers.openai.errors import classify_error
from chatscript.providers.openai.exchange import ReplyExchange
from chatscript.providers.openai.wire_format import Format
from chatscript.replay.deferred import DeferredRequest

MAX_REQUESTS = 50_000  # in one batch
MAX_BYTES = 200_000_000
PRICE_FACTOR = 0.5
_FORMATS: dict[str, Format] = {"chat": chat, "responses": responses}


class EncodedRequest(NamedTuple):
    """One request as an input file holds it."""

    endpoint: str
    data: bytes
    adapt: Callable[[Failure], bool]  # drops a parameter that the server refused, and returns whether it did


def encode_batch_request(cache_key: str, request: Request) -> EncodedRequest:
    """Encode `request`, whose response will be identified by `cache_key`."""
    wire_format = _FORMATS[request.settings.api]
    exchange = ReplyExchange(wire_format, request)
    template = b'{"custom_id":"%b","method":"POST","url":"/v1%b","body":%b}\n'
    return EncodedRequest(
        wire_format.PATH,
        template % (cache_key.encode(), wire_format.PATH.encode(), exchange.body),
        exchange.adapt,
    )


class _DeliveredProvider(NamedTuple):
    """Answers from the `response` that a batch has delivered."""

    deferred: DeferredRequest
    response: Json

    def generate_reply(self, request: Request, on_text: OnText | None) -> Take:
        exchange = ReplyExchange(_FORMATS[request.settings.api], request)
        try:  # at the default tier, or the discount could count twice
            take = exchange.parse_response(self.response | {"service_tier": "default"})
        except Exception as error:
            self.deferred.discard_response()  # so that the next run requests it again
            raise classify_error(error, ()).to_error(request.settings, has_api_key=True) from None
        if on_text and take.text and take.finish != "refusal":
            on_text(take.text)
        return take._replace(cost=take.cost and take.cost * PRICE_FACTOR)


def create_delivered_provider(deferred: DeferredRequest, warn_if_pending: bool) -> Provider | None:
    """Return a provider of the response to `deferred`, or None while its batch is still open."""
    if (response := deferred.get_response()) is not None:
        return _DeliveredProvider(deferred, response)
    if warn_if_pending:
        text = "Asking again for what an open batch holds. With batch=True, that batch is picked up instead."
        emit(events.Notice(text, once=True))
    return None
