"""Offline, a model or server that the run does not set is the one that the transcript names."""

from collections.abc import Callable

from chatscript.core.history import History
from chatscript.core.messages import Json
from chatscript.core.settings import DEFAULT_MODEL, fill_model_and_server
from chatscript.replay.transcript.transcript import Transcript


def resolve_offline_key(
    keyed_settings: Json, compute_key: Callable[[Json], str], transcript: Transcript, history: History
) -> tuple[str, Json]:
    """Return the cache key to look up offline, and `keyed_settings` as the transcript completes them."""
    candidates = [
        fill_model_and_server(keyed_settings, pair) for pair in transcript.file.index.models_and_servers
    ] + [keyed_settings]
    # Prefer the model that an earlier turn inferred.
    if "model" not in keyed_settings and history.offline_model:
        same_model = [
            settings
            for settings in candidates
            if settings.get("model", DEFAULT_MODEL) == history.offline_model[0]
        ]
        candidates = same_model or candidates
    settings_by_key = {compute_key(settings): settings for settings in candidates}
    key = next((key for key in settings_by_key if key in transcript.file.current_take_ids), None)
    key = key or next((key for key in settings_by_key if transcript.takes.get_current_take(key)), None)
    if key is None:
        from chatscript.replay.aliases import find_redacted_keys
        from chatscript.replay.default_model import find_default_model_key

        for settings in candidates:
            if match := find_default_model_key(transcript, settings, compute_key):
                return match
        settings_by_key = find_redacted_keys(transcript, candidates, compute_key) or settings_by_key
        key = next(iter(settings_by_key))
    if "model" not in keyed_settings:
        history.offline_model = (settings_by_key[key].get("model", DEFAULT_MODEL),)
    return key, settings_by_key[key]
