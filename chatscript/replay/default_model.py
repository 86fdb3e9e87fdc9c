"""A request that names the default model can replay a reply that was recorded with no model set."""

import re
from collections.abc import Callable

from chatscript.core.messages import Json
from chatscript.core.settings import DEFAULT_MODEL
from chatscript.replay.transcript.transcript import Transcript

_DEFAULT_MODEL_OR_SNAPSHOT = re.compile(re.escape(DEFAULT_MODEL) + r"(-\d{4}-\d\d-\d\d)?")


def find_default_model_key(
    transcript: Transcript, keyed_settings: Json, compute_key: Callable[[Json], str]
) -> tuple[str, Json] | None:
    """Return the cache key and the settings without `model`, if that model gave the key's current take.

    The take must name it, since another release has another default, and a server may substitute a model.
    """
    if keyed_settings.get("model") != DEFAULT_MODEL:
        return None
    settings = {name: value for name, value in keyed_settings.items() if name != "model"}
    take = transcript.get_current_take(key := compute_key(settings))
    return (key, settings) if take and _DEFAULT_MODEL_OR_SNAPSHOT.fullmatch(take.model or "") else None
