"""Transcribes speech from the microphone or a recording. Microphone audio is never written to disk."""

from collections.abc import Callable
from dataclasses import dataclass

from chatscript.audio import devices
from chatscript.core.credentials import is_local_model
from chatscript.core.messages import Take
from chatscript.core.run import get_run
from chatscript.core.settings import Settings
from chatscript.endpoints import transcription
from chatscript.endpoints.call import CallOptions, EndpointCall, Source
from chatscript.errors import NotRecorded

WAKE_MODEL = "local:whisper-tiny"


@dataclass
class Listener:
    """Records and transcribes utterances. Durations are in seconds."""

    options: CallOptions  # the transcription model and its server
    translate: bool
    language: str | None
    start_timeout: float
    silence_duration: float

    def transcribe_recording(self, recording: Source) -> str:
        return transcription.transcribe(recording, self.translate, self.language, **self.options)

    def transcribe_microphone(self, on_open: Callable[[], object]) -> str:
        """Return the text of the next utterance, or "" if none starts within `start_timeout`."""
        if not get_run().mode.may_request:
            raise get_run().budget.record_stop_error(
                NotRecorded("This run is offline, and live speech cannot be replayed. Use --audio.")
            )
        if model := self._get_local_model():
            from chatscript.providers.local import whisper

            whisper.load_model(model)  # loading it now avoids a delay between the question and the answer
        if not (
            audio := devices.record_utterance(
                self.start_timeout, self.silence_duration, on_open, lambda: False
            )
        ):
            return ""
        return transcription.transcribe_bytes(
            audio, "Speech", self.translate, self.language, self.options, _produce_unrecorded_take
        )

    def transcribe_locally(self, should_stop: Callable[[], bool]) -> str:
        """Return the text of the next utterance. It may be private, so a local model transcribes it."""
        from chatscript.providers.local import whisper

        whisper.load_model(model := self._get_local_model() or WAKE_MODEL)
        audio = devices.record_utterance(
            float("inf"), min(self.silence_duration, 0.6), lambda: None, should_stop
        )
        return (
            whisper.transcribe_audio(model, "Speech", audio, self.language, self.translate) if audio else ""
        )

    def _get_local_model(self) -> str | None:
        model = transcription.resolve_transcription_model(self.options.get("model"))
        return model if is_local_model(model) else None


def get_server_options(settings: Settings) -> CallOptions:
    """Return the options that send audio to the server of `settings`, with the same API key."""
    server, run_settings = settings.server, Settings([], {})
    options: CallOptions = {"api_key": settings.get_credential("api_key"), "timeout": settings.timeout}
    if server != run_settings.server:
        options["base_url"] = server.full_url
        options["provider"] = settings.keyed_settings.get("provider")
    return options


def choose_transcriber(settings: Settings) -> str | None:
    """Return "local" for a local conversation. The run's own model stays unnamed, so that a clone replays."""
    return (
        "local"
        if is_local_model(settings.model)
        and not is_local_model(transcription.resolve_transcription_model(None))
        else None
    )


def _produce_unrecorded_take(call: EndpointCall, produce: Callable[[None], Take]) -> Take:
    """Return the take of `produce` without recording it: live audio never repeats, so it cannot replay."""
    take = produce(None)
    get_run().budget.record_take(take, replayed=False)
    return take
