"""Parsing server URLs, redacting secrets in settings, and choosing the credentials for a server."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from chatscript.core.messages import Json
from chatscript.errors import ConfigError

OPENAI_URL = "https://api.openai.com/v1"
_HOST = r"(?:\[[^\]/]+\]|[^/?#@:\s]+)(?::\d{1,5})?"
_URL = re.compile(rf"(https?://)(?:([^/?#]*)@)?({_HOST})(/[^?#\s]*)?(?:\?([^#\s]*))?(?:#.*)?", re.IGNORECASE)
_SECRET_QUERY_NAME = r"(?i)key|token|secret|sig|pass|auth|code|credential"

# For the secrets that cache keys cover, and that transcripts therefore redact when they are written.
REDACTED = "REDACTED"
# Patterns are compiled on first use, which a plain replay never reaches.
_SECRET_NAME = (
    r"(?i)(?!.*(?:cache|idempotency|[be]os|pad|unk|stop|start|end)[_-]?(?:key|token)s?$)"
    r".*(?:key|token|secret|password|passwd|auth|authorization|credential|signature|cookie|headers)s?"
)
_SECRET_VALUE = r"(?:sk-|Bearer )\S{8,}"
_URL_WITH_PATH = r"(?is)(https?://[^/?#]+)([^?#]*)(.*)"
_TOKEN_IN_SEGMENT = (
    r"(?i:^(?:sk|key|tok|token|secret)[-_=:].{4})"
    r"|(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"  # a UUID
    r"|(?=[^\W_]*\d)(?=[^\W_]*[A-Za-z])[^\W_]{16}"  # a run of letters and digits
    r"|^(?=.*\d)(?=.*[a-z][A-Z])(?=.*[A-Z][a-z])[\w-]{20,}={0,2}$"  # URL-safe base64
)


class Address(NamedTuple):
    """A server's `base_url`, split into its public and secret parts."""

    public_url: str  # what cache keys cover; a transcript also redacts tokens in its path
    base: str  # what the client is given, without the query
    query: str
    secrets: tuple[str, ...]

    @property
    def full_url(self) -> str:
        """The URL with its query and its secrets."""
        return f"{self.base}?{self.query}"


@cache
def parse_address(url: str) -> Address:
    """Parse `url`, or raise ConfigError. The error omits `url`, since any part of it may be secret."""
    if not (match := _URL.fullmatch(url.strip())):
        raise ConfigError(
            "base_url must be a URL like http://localhost:11434/v1: with its scheme, a number for a port, "
            "and any password percent-encoded."
        )
    scheme, userinfo, host, path, query = (part or "" for part in match.groups())
    path = path.rstrip("/")
    pairs = query.split("&") if query else []
    secret_pairs = [pair for pair in pairs if re.search(_SECRET_QUERY_NAME, pair.partition("=")[0])]
    public_query = "&".join(pair for pair in pairs if pair not in secret_pairs)
    password = userinfo.partition(":")[2] or userinfo.rstrip(":")
    return Address(
        public_url=f"{scheme}{host}".lower() + path + (f"?{public_query}" if public_query else ""),
        base=f"{scheme}{userinfo}{'@' if userinfo else ''}{host}{path}",
        query=query,
        secrets=(password, *(pair.partition("=")[2] for pair in secret_pairs)),
    )


def find_server_address(layers: list[Json]) -> Address | None:
    """Return the address of the strongest of `layers` that sets `base_url`, if any."""
    return next((parse_address(layer["base_url"]) for layer in layers if layer.get("base_url")), None)


def find_credential(name: str, layers: list[Json], server: str) -> str | None:
    """Return the strongest value of `name` in `layers` that was configured for `server`.

    A value belongs to the server that its own layer, or a weaker one, names. So `OPENAI_API_KEY` goes to
    `OPENAI_BASE_URL` or to OpenAI, and never to a server from a file, a script or a transcript.
    """
    for index, layer in enumerate(layers):
        if (
            layer.get(name)
            and (find_server_address(layers[index:]) or parse_address(OPENAI_URL)).public_url == server
        ):
            return str(layer[name]).strip()
    return None


def redact_url(url: str) -> str:
    """Replace each path segment of `url` that looks like a token, or that follows one such as `/key/`."""
    if not (match := re.fullmatch(_URL_WITH_PATH, url)):
        return url
    segments = match[2].split("/")
    pairs = zip(["", *segments], segments, strict=False)
    path = "/".join(REDACTED if _is_token(segment, parent) else segment for parent, segment in pairs)
    return match[1] + path + match[3]


def _is_token(segment: str, parent: str) -> bool:
    """Return whether the path `segment`, which follows the segment `parent`, looks like a credential."""
    # The input is truncated, because a transcript is untrusted and the patterns backtrack.
    return bool(re.search(_TOKEN_IN_SEGMENT, segment[:200])) or (
        len(segment) >= 8 and _is_secret_name(parent)
    )


def _is_secret_name(name: str) -> bool:
    return bool(re.fullmatch(_SECRET_NAME, name[-100:]))


def redact_settings(settings: Json) -> Json:
    """Return `settings` as a transcript shows them. If they hold no secret, return the same object."""
    changes: Json = {name: _redact_value(v) for name, v in settings.items() if name in ("base_url", "extra")}
    if isinstance(tools := settings.get("tools"), list):  # a hosted tool may have a server's URL
        changes["tools"] = [_redact_value(t) if isinstance(t, dict) and "type" in t else t for t in tools]
    return settings if changes.items() <= settings.items() else settings | changes


def _redact_value(value: Any, is_secret: bool = False) -> Any:
    if isinstance(value, dict):
        return {
            name: item
            if name == "properties"  # of a JSON Schema, whose names describe data
            else _redact_value(item, is_secret or _is_secret_name(name))
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_redact_value(item, is_secret) for item in value]
    if not isinstance(value, str) or not value:
        return value
    return REDACTED if is_secret or re.fullmatch(_SECRET_VALUE, value) else redact_url(value)


def find_secrets(original: Any, redacted: Any) -> Iterator[str]:
    """Yield each string of `original` that differs in `redacted`, its result from `redact_settings`."""
    if isinstance(original, dict):
        original, redacted = [*original.values()], [*redacted.values()]
    if isinstance(original, list):
        for pair in zip(original, redacted, strict=True):
            yield from find_secrets(*pair)
    elif isinstance(original, str) and original != redacted:
        yield original


def is_redacted(value: object) -> bool:
    """Return whether JSON data `value` has had a secret replaced, at any depth."""
    if isinstance(value, dict | list):
        return any(map(is_redacted, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and (value == REDACTED or f"/{REDACTED}" in value)


def is_local_model(model: str | None) -> bool:
    return model is not None and model.partition(":")[0] == "local"
