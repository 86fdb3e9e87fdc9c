"""Non-streaming requests to an endpoint, with a JSON or multipart body."""

import json
from collections.abc import Callable, Sequence
from typing import IO

import httpx2
import openai

from chatscript.core.messages import Json
from chatscript.core.settings import Settings
from chatscript.errors import ConfigError, ModelError
from chatscript.providers.failures import Failure
from chatscript.providers.openai.client import OpenAIClient
from chatscript.providers.openai.wire_format import ServerError

Upload = tuple[str, tuple[str, bytes | IO[bytes], str]]  # the field, and its file name, content and type
UNSUPPORTED_STATUSES = (404, 405, 501)  # the HTTP statuses for an unsupported endpoint


def post_request[T](
    settings: Settings,
    path: str,
    body: Json,
    parse_response: Callable[[httpx2.Response], T],
    files: Sequence[Upload] = (),
    adapt: Callable[[Failure], bool] | None = None,
    token_estimate: int = 0,
    get_cost: Callable[[T], float | None] | None = None,
) -> T:
    """POST `body` and `files` to `path`, and return the result of `parse_response`.

    `adapt` may change `body` to suit a failure, and returns whether it did.
    """

    def call_sdk(sdk: openai.OpenAI) -> T:
        if not files:
            return parse_response(sdk.post(path, cast_to=httpx2.Response, content=json.dumps(body).encode()))
        options: openai.RequestOptions = {"headers": {"Content-Type": "multipart/form-data"}}
        return parse_response(
            sdk.post(path, cast_to=httpx2.Response, body=body, files=list(files), options=options)
        )

    return send_request(settings, path, call_sdk, adapt, token_estimate, get_cost)


def send_request[T](
    settings: Settings,
    path: str,
    call_sdk: Callable[[openai.OpenAI], T],
    adapt: Callable[[Failure], bool] | None = None,
    token_estimate: int = 0,
    get_cost: Callable[[T], float | None] | None = None,
) -> T:
    """Call `OpenAIClient.send_request`, with errors that name `path` instead of giving advice for chat."""
    if (
        settings.is_openai
        and "provider" not in settings.keyed_settings
        and not settings.get_credential("api_key")
    ):
        raise ConfigError(
            f"There is no API key, and this needs a request to OpenAI's {path}. Run `chatscript key set`, "
            "set OPENAI_API_KEY, or set base_url in openai.json to a server that has that endpoint."
        )

    def handle_failure(failure: Failure) -> bool:
        if (
            failure.status in UNSUPPORTED_STATUSES
            and "model" not in f"{failure.code} {failure.message}".lower()
        ):
            raise ModelError(
                f"{settings.server.public_url} has no {path} (HTTP {failure.status}): "
                f"{failure.message[:200]}\n"
                "Check that base_url ends in /v1, or choose a server that has it.",
                status=failure.status,
                fatal=True,
            )
        return bool(adapt and adapt(failure))

    return OpenAIClient(settings).send_request(
        call_sdk, handle_failure, token_estimate, is_free=path.startswith("/files"), get_cost=get_cost
    )


def parse_json_response(response: httpx2.Response) -> Json:
    """Return the JSON body of `response`, or raise `ServerError` if it reports an error."""
    body: Json = response.json()
    if body.get("error"):
        raise ServerError(body["error"])
    return body
