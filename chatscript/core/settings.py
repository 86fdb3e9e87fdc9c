"""Resolving a turn's settings from their layers. The keyed settings are those that cache keys cover."""

import json
from collections.abc import Sequence
from typing import Protocol

from chatscript.core.credentials import (
    OPENAI_URL,
    Address,
    find_credential,
    find_server_address,
    is_local_model,
    is_redacted,
    parse_address,
    redact_url,
)
from chatscript.core.messages import Json
from chatscript.core.run import get_run
from chatscript.errors import ConfigError

DEFAULT_MODEL = "gpt-6-luna"
DEFAULT_MAX_STEPS = 25
MAX_MODEL_NAME_LENGTH = 1000  # characters: a transcript states the name once, and each reply stores it
SERVER_SETTINGS = ("base_url", "provider", "api")
MODEL_AND_SERVER = ("model", *SERVER_SETTINGS)
# Every other setting that the user chose is in the cache key.
UNKEYED_SETTINGS = ("api_key", "organization_id", "timeout", "max_steps")
# These keyed settings are not sent as plain request parameters.
_NON_PARAMETERS = (*MODEL_AND_SERVER, "tools", "react", "memory", "assistant", "instructions", "extra")


def encode_settings(keyed_settings: Json) -> bytes:
    """Return `keyed_settings` as the canonical JSON that a cache key covers."""
    return json.dumps(sorted(keyed_settings.items())).encode()


class KeyedItems(Protocol):
    """A conversation's tools or its memories. Their packages define the classes."""

    @property
    def items(self) -> Sequence[object]: ...

    @property
    def identity(self) -> object:
        """The JSON data that stands for the items in cache keys."""


class Settings:
    """The resolved settings of a turn.

    `script_layers`, strongest first, override `saved` (from a resumed transcript), and that the run's layers.
    """

    def __init__(self, script_layers: list[Json], saved: Json) -> None:
        self._script_layers = script_layers
        self.revision = get_run().config.revision
        run_layers = get_run().config.get_layers()
        saved = _drop_redacted(saved, find_server_address(run_layers))
        layers = [*script_layers, saved, *run_layers]
        self.server = find_server_address(layers) or parse_address(OPENAI_URL)

        values: Json = {}
        for i in reversed(range(len(layers))):
            for name, value in layers[i].items():
                if name == "extra" and value:
                    value = dict(sorted({**(values.get("extra") or {}), **value}.items()))
                elif name in MODEL_AND_SERVER and not value:
                    continue
                elif (
                    name in SERVER_SETTINGS
                    and (find_server_address(layers[i:]) or self.server).public_url != self.server.public_url
                ):
                    continue  # this `provider` or `api` was set for another server
                values[name] = value

        self.timeout: float | None = values.get("timeout")
        self.model: str = values.get("model", DEFAULT_MODEL)
        if len(self.model) > MAX_MODEL_NAME_LENGTH:
            raise ConfigError(
                f"model has {len(self.model):,} characters, and the limit is {MAX_MODEL_NAME_LENGTH:,}. "
                "Give a model's name, and pass a prompt to system(...) or user(...)."
            )
        self.max_steps: int = values.get("max_steps") or DEFAULT_MAX_STEPS
        self.toolbox: KeyedItems | None = values.get("tools")
        values["tools"] = (self.toolbox and self.toolbox.identity) or None
        memories: KeyedItems | None = values.get("memory")
        self.is_memory_set = memories is not None  # also for `memory=[]`
        self.memories = memories if memories and memories.items else None
        values["memory"] = self.memories and self.memories.identity
        values["react"] = (values["tools"] and values.get("react")) or None
        if not values["tools"]:  # as after `resume`; servers refuse these two without tools
            values["tool_choice"] = values["parallel_tool_calls"] = None
        values["base_url"] = None if self.is_openai or "provider" in values else self.server.public_url
        keyed = {k: v for k, v in values.items() if v is not None and v != {} and k not in UNKEYED_SETTINGS}
        self.keyed_settings = _normalize_settings(keyed)
        self.encoded_settings = encode_settings(self.keyed_settings)

    @property
    def is_openai(self) -> bool:
        return self.server.public_url == OPENAI_URL and not is_local_model(self.model)

    @property
    def api(self) -> str:
        return str(self.keyed_settings.get("api") or ("responses" if self.is_openai else "chat"))

    @property
    def streams_incrementally(self) -> bool:
        """False if tools are called by a text protocol, whose text is an answer only once it is complete."""
        return "react" not in self.keyed_settings

    @property
    def parameters(self) -> Json:
        """The keyed settings that are sent as request parameters, such as `temperature`."""
        return {name: value for name, value in self.keyed_settings.items() if name not in _NON_PARAMETERS}

    @property
    def max_output_tokens(self) -> int | None:
        """The user's limit on a reply's tokens, under any of its parameter names."""
        values = {**self.keyed_settings, **self.keyed_settings.get("extra", {})}
        names = ("max_output_tokens", "max_completion_tokens", "max_tokens")
        return next((values[name] for name in names if isinstance(values.get(name), int)), None)

    def copy_model_and_server(self) -> Settings:
        """Return a copy with only the model, server and credentials, for an internal request."""
        from copy import copy

        result = copy(self)
        result.keyed_settings = {
            name: value for name, value in self.keyed_settings.items() if name in MODEL_AND_SERVER
        }
        result.encoded_settings = encode_settings(result.keyed_settings)
        result.toolbox = result.memories = None
        return result

    def get_credential(self, name: str) -> str | None:
        """Return the credential `name` for this server. It is not cached, so one set later is found."""
        return find_credential(
            name, [*self._script_layers, *get_run().config.get_layers()], self.server.public_url
        )


def _drop_redacted(saved: Json, configured: Address | None) -> Json:
    """Return a transcript's settings without the values that lack their secrets and cannot be sent."""
    if configured and saved.get("base_url") in (configured.public_url, redact_url(configured.public_url)):
        saved = saved | {"base_url": None}  # the configured URL has the secrets that a transcript lacks
    if extra := saved.get("extra"):
        saved = saved | {"extra": {name: value for name, value in extra.items() if not is_redacted(value)}}
    return saved


def fill_model_and_server(keyed_settings: Json, recorded: Json) -> Json:
    """Return `keyed_settings`, with the model and server that it does not set taken from `recorded`."""
    names = (
        ("model", "api") if "base_url" in keyed_settings or "provider" in keyed_settings else MODEL_AND_SERVER
    )
    return _normalize_settings({name: recorded[name] for name in names if name in recorded} | keyed_settings)


def _normalize_settings(settings: Json) -> Json:
    """Return `settings` sorted, with the model and server first. A local model has no server settings."""
    names = ("model",) if is_local_model(settings.get("model")) else MODEL_AND_SERVER
    model_and_server = {name: settings[name] for name in names if name in settings}
    return model_and_server | {
        name: settings[name] for name in sorted(settings) if name not in MODEL_AND_SERVER
    }
