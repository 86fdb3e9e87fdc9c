"""`speak`: text to speech. The system's voice is free, so only a server's is recorded."""

import os
from pathlib import Path
from typing import Unpack

from chatscript.core.credentials import is_local_model
from chatscript.core.messages import Attachment, Take
from chatscript.core.templates import render_template
from chatscript.endpoints.call import CallOptions, EndpointCall
from chatscript.errors import ConfigError, reject_unknown_keywords
from chatscript.replay import media
from chatscript.replay.operation import Operation

FORMATS = ("wav", "mp3", "flac", "opus", "aac")


def speak(
    text: str,
    to: str | os.PathLike[str] | None = None,
    voice: str | None = None,
    **options: Unpack[CallOptions],
) -> Path | None:
    """Say `text` aloud, or into the file `to`, whose path is then returned.

    The voice is the system's own, unless `model` names a server's speech model.
    """
    reject_unknown_keywords(options, CallOptions.__annotations__, "speak()")
    text = render_template(text)
    if not isinstance(text, str) or not text.strip():
        raise ConfigError("There is nothing to say. Give some text.")
    on_server = is_on_server(options.get("model"))
    path = None if to is None else _validate_output_path(to, FORMATS if on_server else FORMATS[:1])
    if on_server:
        audio = _synthesize_on_server(text, voice, path.suffix[1:].lower() if path else "wav", options)
        if not path:
            from chatscript.audio.devices import play_wav

            play_wav(audio)
    else:
        from chatscript.audio import synthesizer

        if path:
            audio = synthesizer.synthesize_wav(text, voice)
        else:
            synthesizer.speak_text(text, voice)
    if path:
        try:
            path.write_bytes(audio)
        except OSError as error:
            raise ConfigError(f"Cannot write {path}: {error.strerror}. Choose another file.") from None
    return path


def is_on_server(model: str | None) -> bool:
    """Return whether `model` selects a server's speech model instead of the system voice."""
    return bool(model) and not is_local_model(str(model))


def _validate_output_path(to: str | os.PathLike[str], formats: tuple[str, ...]) -> Path:
    path = Path(to).expanduser()
    if path.suffix[1:].lower() not in formats:
        raise ConfigError(f"This voice cannot make {path}. End the name in .{', .'.join(formats)}.")
    if not path.parent.is_dir():
        raise ConfigError(f"Cannot write {path}: there is no directory {path.parent}. Make it first.")
    return path


def _synthesize_on_server(text: str, voice: str | None, format: str, options: CallOptions) -> bytes:
    """Return the audio of `text`, from the recording or else from the server."""
    inputs = {"voice": voice, "format": format}
    call = EndpointCall("speak", text, options, default_model=str(options["model"]), inputs=inputs)

    def request_take(_: Operation) -> Take:
        from chatscript.providers.openai.audio import request_speech

        audio, cost = request_speech(call.settings, text, voice, format)
        return Take(f"media/{media.store_media(audio, format)}", model=call.settings.model, cost=cost)

    file_name = os.path.basename(call.resolve_take(request_take).text)
    return media.read_attachment(Attachment(f"the result of {call.label}", file_name))
