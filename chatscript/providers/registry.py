"""The providers by the name that the `api` setting gives them. A new provider is one row here."""

from chatscript.core.settings import Settings
from chatscript.errors import ConfigError

# Each module is a `Provider`: it defines `generate_reply`. It is imported only on a cache miss.
PROVIDER_MODULES = {
    "responses": "chatscript.providers.openai.responses",
    "chat": "chatscript.providers.openai.chat",
}


def get_provider_module(settings: Settings) -> str:
    """Return the name of the module for `settings.api`, or raise `ConfigError`."""
    if settings.api not in PROVIDER_MODULES:
        raise ConfigError(f"api must be {' or '.join(map(repr, PROVIDER_MODULES))}, not {settings.api!r}.")
    return PROVIDER_MODULES[settings.api]
