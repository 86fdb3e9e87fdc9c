"""The OpenAI SDK client, configured for one server: credentials, connection pooling and retries."""

import os
import ssl
from base64 import b64encode
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import quote_plus, unquote, unquote_plus

import httpx2
import openai

from chatscript.core import events
from chatscript.core.credentials import OPENAI_URL, is_local_model, parse_address
from chatscript.core.forking import call_after_fork
from chatscript.core.messages import Take
from chatscript.core.run import emit, get_run
from chatscript.core.settings import Settings
from chatscript.errors import ConfigError, ModelError
from chatscript.providers import prices
from chatscript.providers.failures import Failure
from chatscript.providers.openai.errors import classify_error
from chatscript.providers.retries import send_with_retries

NO_API_KEY_MESSAGE = """\
There is no API key, and this needs a request. Do one of these:
  - run `chatscript key set`, set OPENAI_API_KEY, or put {"api_key": "sk-..."} in openai.json
  - run a small model on this machine, with no key: --model local, or CHATSCRIPT_MODEL=local
  - use a compatible server: set base_url in openai.json, or OPENAI_BASE_URL
  - replay only what is recorded: --offline, or CHATSCRIPT_MODE=offline"""


class _ClientConfig(NamedTuple):
    """The arguments of an SDK client. Requests with equal configs share a pool of clients."""

    url: str
    api_key: str | None
    organization: str | None
    is_remote: bool
    timeout: float | None
    headers: str = ""  # the custom headers that the environment sets for this server


# The SDK searches its connection pool under a lock on every request, which is slow with many threads. So each
# request borrows a client of its own, with one connection.
_idle_clients: dict[_ClientConfig, list[openai.OpenAI]] = {}
call_after_fork(_idle_clients.clear)


class OpenAIClient:
    """Sends requests to the server that `settings` select, and starts it if it is local.

    With `for_embeddings`, a local server runs in embedding mode, and `before_request` is not called.
    """

    def __init__(self, settings: Settings, for_embeddings: bool = False) -> None:
        self.settings = settings
        self.for_embeddings = for_embeddings
        self.is_remote = not is_local_model(settings.model)

    def send_request[T](
        self,
        request: Callable[[openai.OpenAI], T],
        adapt: Callable[[Failure], bool] | None = None,
        token_estimate: int = 0,
        is_free: bool = False,
        get_cost: Callable[[T], float | None] | None = None,
    ) -> T:
        """Call `request` within the budget, with retries. Any failure becomes a `ModelError`.

        `adapt` may change the request to suit a failure, and returns whether it did.
        `token_estimate` counts towards `tpm` and `max_cost`. With `is_free`, the budget does not count the
        request. `get_cost` returns the cost of a result that is not a `Take`.
        """
        settings, budget = self.settings, get_run().budget
        config = self._build_remote_config() if self.is_remote else None
        if is_free:
            return self._send_with_retries(config, request, adapt, token_estimate)
        reservation = budget.admit_request(
            settings.model,
            lambda: prices.has_known_price(settings),
            lambda: prices.estimate_cost(settings, token_estimate),
        )
        cost: float | None = 0.0
        has_result = False

        def adapt_or_note_timeout(failure: Failure) -> bool:
            nonlocal cost
            if failure.code == "timeout":  # the server may bill it, and reports no usage
                cost = None
            return bool(adapt and adapt(failure))

        try:
            result = self._send_with_retries(config, request, adapt_or_note_timeout, token_estimate)
            if reservation.dollars:
                cost = result.cost if isinstance(result, Take) else get_cost(result) if get_cost else None
            has_result = True
            return result
        except ModelError as error:
            if error.text:  # a stream broke after the model had started to answer
                cost = None
            raise
        finally:
            budget.settle_reservation(reservation, cost, has_result)

    def _send_with_retries[T](
        self,
        remote_config: _ClientConfig | None,
        request: Callable[[openai.OpenAI], T],
        adapt: Callable[[Failure], bool] | None,
        token_estimate: int,
    ) -> T:
        def send_once() -> T:
            idle_clients = _idle_clients.setdefault(config, [])
            try:
                sdk = idle_clients.pop()
            except IndexError:
                sdk = _create_sdk_client(config)
            try:
                if not self.for_embeddings:
                    get_run().before_request()
                return request(sdk)
            finally:
                idle_clients.append(sdk)

        emit(events.RequestActivity(True))
        try:
            config = remote_config or self._start_local_server()
            return send_with_retries(
                self.settings,
                send_once,
                lambda error: classify_error(error, _list_secrets(config)),
                adapt,
                token_estimate,
                bool(config.api_key),
            )
        finally:
            emit(events.RequestActivity(False))

    def _build_remote_config(self) -> _ClientConfig:
        """Return the remote server's config. Raise `ConfigError` for a missing URL or a bad credential."""
        settings = self.settings
        if settings.is_openai and "provider" in settings.keyed_settings:
            raise ConfigError(
                f"The provider {settings.keyed_settings['provider']!r} has no base_url. Set one."
            )
        api_key = settings.get_credential("api_key")
        if not api_key and settings.is_openai:
            raise ConfigError(NO_API_KEY_MESSAGE)
        organization = settings.get_credential("organization_id")
        server, run_config = settings.server, get_run().config
        environment_server = parse_address(run_config.get_environment_layer().get("base_url") or OPENAI_URL)
        headers = run_config.custom_headers if environment_server.public_url == server.public_url else ""
        header_text = "".join(map("".join, _parse_headers(headers).items()))
        values = {"api_key": api_key, "organization_id": organization, "OPENAI_CUSTOM_HEADERS": header_text}
        for name, value in values.items():
            if value and not (value.isascii() and value.isprintable()):
                raise ConfigError(f"{name} has a line break or a character that is not ASCII. Copy it again.")
        return _ClientConfig(server.full_url, api_key, organization, True, settings.timeout, headers)

    def _start_local_server(self) -> _ClientConfig:
        from chatscript.providers.local import serve_model

        url, api_key = serve_model(self.settings.model, self.for_embeddings)
        return _ClientConfig(url, api_key, None, False, self.settings.timeout)


def _get_environment_headers() -> dict[str, str]:
    return _parse_headers(os.environ.get("OPENAI_CUSTOM_HEADERS", ""))


def _parse_headers(text: str) -> dict[str, str]:
    fields = (text_line.partition(":") for text_line in text.split("\n"))
    return {name.strip(): value.strip() for name, colon, value in fields if colon}


def _list_secrets(config: _ClientConfig) -> list[str]:
    """Return every credential that is sent, in each encoding that a server might echo."""
    server, url = parse_address(config.url), httpx2.URL(config.url)
    decoded = [decode(secret) for secret in server.secrets for decode in (unquote, unquote_plus)]
    url_secrets = [*server.secrets, *decoded, *map(quote_plus, decoded)]
    basic_auth = b64encode(f"{url.username}:{url.password}".encode()).decode() if url.userinfo else ""
    values = [*_get_environment_headers().values(), *_parse_headers(config.headers).values()]
    header_words = [word for value in values for word in value.split()]
    return [config.api_key or "", *url_secrets, basic_auth, *header_words]


@cache
def _get_ssl_context() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def _create_sdk_client(config: _ClientConfig) -> openai.OpenAI:
    # The SDK would fill each of these from the environment, whichever server it connects to.
    names = [*_get_environment_headers(), "OpenAI-Organization", "OpenAI-Project"]
    headers: dict[str, Any] = dict.fromkeys(names, openai.omit)
    headers["Authorization"] = f"Bearer {config.api_key or 'none'}"
    overrides = [*_parse_headers(config.headers).items()]
    overrides += [("OpenAI-Organization", config.organization)] if config.organization else []
    for name, value in overrides:  # header names are case-insensitive
        headers |= dict.fromkeys([name, *(key for key in headers if key.lower() == name.lower())], value)
    try:
        http_client = openai.DefaultHttpxClient(verify=_get_ssl_context(), trust_env=config.is_remote)
    except (ImportError, OSError, ValueError, httpx2.InvalidURL) as error:
        # The error's message may contain a proxy's password.
        raise ConfigError(
            f"Cannot set up a connection ({type(error).__name__}). Check HTTP_PROXY, HTTPS_PROXY, ALL_PROXY, "
            "NO_PROXY and SSL_CERT_FILE. A SOCKS proxy needs the package socksio."
        ) from None
    server = parse_address(config.url)
    try:
        return openai.OpenAI(
            base_url=server.base,
            api_key=config.api_key or "none",
            default_headers=headers,
            default_query=dict(httpx2.QueryParams(server.query)),
            max_retries=0,
            timeout=openai.not_given if config.timeout is None else config.timeout,
            http_client=http_client,
        )
    except httpx2.InvalidURL:
        raise ConfigError(f"base_url {server.public_url!r} is not a valid URL. Check its host.") from None
