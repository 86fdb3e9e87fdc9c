"""Checking the model and server that a resumed transcript names, since a transcript is untrusted.

It may name a model at the user's server, a server on this machine, or a downloaded local model. The user
must set anything else, or a transcript could send messages to any host, or download or load any file.
"""

import os
import re

from chatscript.core.credentials import is_local_model, is_redacted
from chatscript.core.settings import Settings
from chatscript.errors import ConfigError

_LOOPBACK_URL = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?(/.*)?")


def check_resumed_server(
    settings: Settings, trusted: Settings, name: str, option: str, assistant: str = ""
) -> None:
    """Raise ConfigError if transcript `name` gave `settings` an untrusted model or server.

    `trusted` are the settings without the transcript. `option` is the flag or keyword that sets a model.
    `assistant` names an assistant that only the transcript selected, and that has its own server.
    """
    model, server = settings.model, settings.server.public_url
    if is_local_model(model):
        if model != trusted.model and not _is_downloaded(model):
            raise ConfigError(
                f"The transcript of {name!r} names the model {model!r}, which is not loaded or downloaded "
                f"unasked. To use it or another, name it with {option}."
            )
    elif server != trusted.server.public_url and (is_redacted(server) or not _LOOPBACK_URL.fullmatch(server)):
        remedy = f"choose it with --assistant {assistant}" if assistant else "set base_url to it"
        raise ConfigError(
            f"The transcript of {name!r} names the server {server}, which you have not set, so nothing was "
            f"sent. If you trust it, {remedy}; if not, start a new conversation."
        )


def _is_downloaded(model: str) -> bool:
    from chatscript.providers.local.models import resolve_model

    try:
        model_file = resolve_model(model)
    except ConfigError:
        return False
    return bool(model_file.repo) and os.path.isfile(model_file.file)
