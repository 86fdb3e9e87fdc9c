"""`transcribe`: speech to text. The text is recorded under the audio's digest; the audio is not stored."""

import os
from collections.abc import Callable
from typing import Unpack

from chatscript.core.credentials import is_local_model
from chatscript.core.finish_reason import get_incomplete_reason
from chatscript.core.messages import Take
from chatscript.core.run import get_run
from chatscript.core.settings import Settings
from chatscript.core.text import compute_digest, replace_surrogates
from chatscript.endpoints.call import CallOptions, EndpointCall, Source, read_source
from chatscript.errors import ConfigError, ModelError
from chatscript.replay.operation import Operation

DEFAULT_MODEL = "gpt-transcribe"
LOCAL_MODEL = "local:whisper-base"
MAX_BYTES = 2_000_000_000  # a server's far lower limit is checked when a request is to be made

ResolveTake = Callable[[EndpointCall, Callable[[Operation | None], Take]], Take]


def transcribe(
    path: Source, translate: bool = False, language: str | None = None, **options: Unpack[CallOptions]
) -> str:
    """Return the text spoken in `path`, an audio file or bytes. With `translate`, return it in English.

    `language` is a code such as "fr", for the spoken language. `model="local"` runs Whisper on this machine.
    """
    audio = read_source(path, "The recording", MAX_BYTES)
    name = os.fspath(path) if isinstance(path, str | os.PathLike) else "The recording"
    return transcribe_bytes(audio, name, translate, language, options, EndpointCall.resolve_take)


def resolve_transcription_model(model: str | None) -> str:
    """Return the transcription model for `model`. The default is local if the run's chat model is local."""
    if model:
        return LOCAL_MODEL if model == "local" else model
    return LOCAL_MODEL if is_local_model(Settings([], {}).model) else DEFAULT_MODEL


def transcribe_bytes(
    audio: bytes,
    name: str,
    translate: bool,
    language: str | None,
    options: CallOptions,
    resolve_take: ResolveTake,
) -> str:
    """Return the text spoken in `audio`. `resolve_take` runs each endpoint call, and may record it."""
    if language is not None and not (isinstance(language, str) and language):
        raise ConfigError(f"language is a code such as 'en' or 'fr', not {language!r}.")
    if options.get("model") == "local":
        options = options | {"model": LOCAL_MODEL}
    inputs = {"audio": compute_digest(audio), "language": language}
    transcribe_call = EndpointCall(
        "transcribe", "", options, default_model=resolve_transcription_model(None), inputs=inputs
    )
    model = transcribe_call.settings.model

    def run_transcription(_: Operation | None) -> Take:
        if is_local_model(model):
            from chatscript.providers.local import whisper

            get_run().budget.admit_request(model, lambda: True)
            return Take(
                whisper.transcribe_audio(model, name, audio, language, translate), model=model, cost=0.0
            )
        from chatscript.providers.openai.audio import request_transcription

        return request_transcription(transcribe_call.settings, name, audio, language)

    if not translate:
        return resolve_take(transcribe_call, run_transcription).text
    inputs["transcriber"] = options.get("model")
    translate_call = EndpointCall("translate", "", options | {"model": None}, inputs=inputs)

    def run_translation(operation: Operation | None) -> Take:
        if is_local_model(model):  # Whisper transcribes and translates in one pass
            return run_transcription(operation)
        from chatscript.providers.openai.audio import request_translation

        return request_translation(
            translate_call.settings, resolve_take(transcribe_call, run_transcription).text, operation
        )

    take = resolve_take(translate_call, run_translation)
    if problem := get_incomplete_reason(take, None):
        raise ModelError(f"{translate_call.reference}: {problem}", take.text)
    return replace_surrogates(take.text)
