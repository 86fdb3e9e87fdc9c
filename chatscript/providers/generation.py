"""Requesting one reply from the provider that the settings select."""

from importlib import import_module

from chatscript.core.finish_reason import mark_if_blank
from chatscript.core.messages import Take
from chatscript.core.request import OnText, Provider, Request
from chatscript.core.schemas import encode_schema
from chatscript.providers.json_replies import normalize_json_reply
from chatscript.providers.registry import get_provider_module
from chatscript.replay.operation import Operation


def generate_reply(
    request: Request, on_text: OnText | None = None, operation: Operation | None = None
) -> Take:
    """Return the complete reply to `request`, which is made for `operation` if it is to be recorded."""
    provider = (operation and (operation.provider or find_deferred_provider(operation))) or import_module(
        get_provider_module(request.settings)
    )
    if "react" in request.settings.keyed_settings:
        from chatscript.providers.react import ReactProvider

        provider = ReactProvider(provider)
    request = request._replace(schema=request.schema and encode_schema(request.schema))
    return normalize_json_reply(mark_if_blank(provider.generate_reply(request, on_text)), request.schema)


def find_deferred_provider(operation: Operation) -> Provider | None:
    """Return a provider for the response that a server has delivered for `operation` in any run, if any."""
    deferred = operation.transcript and operation.transcript.takes.get_deferred_request(operation.key)
    if not deferred or not deferred.exists():
        return None
    from chatscript.providers.openai.batch import create_delivered_provider

    return create_delivered_provider(deferred, warn_if_pending=not operation.provider)
