"""One call to an endpoint: its settings, and its recording under `calls/KIND/`.

A call's name is a hash of all its arguments, so each call has its own small transcript. The lines of that
transcript differ only in the run's settings, which an offline run may take from the recording.
"""

import os
import re
from collections.abc import Mapping
from typing import TypedDict

from chatscript.conversation.options import validate_options
from chatscript.core import events
from chatscript.core.credentials import is_local_model
from chatscript.core.history import History
from chatscript.core.messages import Json, Message, Take
from chatscript.core.run import emit, get_run
from chatscript.core.settings import MODEL_AND_SERVER, Settings, encode_settings
from chatscript.core.tally import summarize_turn
from chatscript.core.text import compute_digest, truncate_line
from chatscript.errors import ConfigError, reject_unknown_keywords
from chatscript.replay.operation import Execute
from chatscript.replay.recording import Recording, compute_call_stem

Source = str | os.PathLike[str] | bytes


class ServerOptions(TypedDict, total=False):
    """The keyword arguments that select a server."""

    base_url: str | None
    api_key: str | None
    provider: str | None
    timeout: float | None


class CallOptions(ServerOptions, total=False):
    """The keyword arguments of every recorded endpoint function."""

    model: str | None
    overwrite: bool


class EndpointCall:
    """A recorded call to `endpoint`. `options` must be keys of the TypedDict `options_type`.

    `text` and `inputs` are in the cache key; a file's input is its digest. `default_model` replaces the
    run's chat model. With `is_private`, no word of `text` appears in a file name.
    """

    def __init__(
        self,
        endpoint: str,
        text: str,
        options: Mapping[str, object],
        options_type: type = CallOptions,
        default_model: str = "",
        inputs: Json | None = None,
        is_private: bool = False,
    ) -> None:
        reject_unknown_keywords(options, options_type.__annotations__, f"{endpoint}()")
        overrides = validate_options(
            {name: options[name] for name in options if name != "overwrite"}, f"{endpoint}()"
        )
        self.settings = Settings([overrides, {"model": default_model}], {})
        keyed_settings = self.settings.keyed_settings | {
            name: value for name, value in (inputs or {}).items() if value is not None
        }
        if default_model:
            keyed_settings.pop("api", None)
            if not overrides.get("model") and not is_local_model(default_model):  # the run selected `local`
                del keyed_settings["model"]  # built-in defaults are not in the cache key
        call_settings = {
            name: value
            for name, value in keyed_settings.items()
            if name not in MODEL_AND_SERVER or overrides.get(name)
        }
        self.name_words = re.findall(r"[a-z0-9]{1,12}", text[:200].lower())[:4]  # for naming files
        call_digest = compute_digest(encode_settings(call_settings | {"": text}))[:16]
        name = "-".join([*self.name_words, call_digest])
        self.reference = compute_call_stem(endpoint, name)  # the argument for --redo and other commands
        self.label = f"{endpoint}({truncate_line(text, 40)!r})" if text else f"{endpoint}()"
        self._name, self._keyed_settings = name, keyed_settings
        self._file_name = call_digest if is_private else name
        self._endpoint, self._message = endpoint, Message("user", text)
        self._overwrite = bool(options.get("overwrite"))

    def resolve_take(self, execute: Execute) -> Take:
        """Return the recorded take. On a cache miss, call `execute` and record its take."""
        take, replayed = self._open_recording().resolve(execute, self._overwrite)
        if get_run().listeners:
            emit(events.TurnCompleted(self.label, "", summarize_turn([(take, replayed)])))
        return take

    def _create_recording(self, name: str, keyed_settings: Json) -> Recording:
        return Recording(
            self._endpoint, name, self._message, keyed_settings, self.label, owns_transcript=True
        )

    def _open_recording(self) -> Recording:
        """Return the recording. Its cache key covers the full name, even where the file name does not."""
        full_recording = self._create_recording(self._name, self._keyed_settings)
        transcript = full_recording.transcript
        if self._file_name == self._name or not transcript:
            return full_recording
        if transcript.file.index.line_count or transcript.get_current_take(full_recording.key):
            return full_recording  # it is already stored under the full name
        recording = self._create_recording(self._file_name, self._keyed_settings)
        recording.key, recording.keyed_settings = full_recording.key, full_recording.keyed_settings
        if transcript := recording.transcript:
            transcript.file.name, self.reference = self._name, transcript.stem
            if not recording.mode.may_request:
                from chatscript.replay.offline_model import resolve_offline_key

                def compute_key(keyed_settings: Json) -> str:
                    return self._create_recording(self._name, keyed_settings).key

                recording.key, recording.keyed_settings = resolve_offline_key(
                    self._keyed_settings, compute_key, transcript, History()
                )
        return recording


def read_source(source: object, description: str, max_bytes: int) -> bytes:
    """Return the content of `source`, a path or bytes. Errors refer to it as `description`."""
    if isinstance(source, str | os.PathLike):
        from chatscript.replay.media import read_input

        return read_input(os.fspath(source), max_bytes)
    if not isinstance(source, bytes | bytearray):
        raise ConfigError(f"{description} is a path or bytes, not {type(source).__name__}.")
    if len(source) > max_bytes:
        raise ConfigError(
            f"{description} is {len(source) / 1e6:,.1f} MB; the limit is {max_bytes / 1e6:.0f} MB."
        )
    return bytes(source)
