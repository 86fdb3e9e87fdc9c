"""POST /audio/transcriptions, which returns the next scripted reply, and POST /audio/speech."""

import io
import re
import wave

from openai.types.audio import SpeechCreateParams, Transcription
from openai.types.audio.transcription_create_params import TranscriptionCreateParamsNonStreaming as Params

from .forms import parse_form
from .param_types import check_type
from .replies import Answer, Raw, RequestRejected

EXTENSIONS = ("flac", "mp3", "mp4", "mpeg", "mpga", "m4a", "ogg", "wav", "webm")


def encode_wav(frames):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 16_000, 0, "NONE", ""))
        writer.writeframes(frames)
    return file.getvalue()


def create_transcription(server, request):
    request.api, body = "transcriptions", parse_form(request)
    file = body["file"]
    check_type(body | {"file": ""}, _WithoutFile, server.allowed_keys)
    if not re.search("transcribe|whisper", body["model"]):
        raise RequestRejected(
            f"The model {body['model']} does not transcribe.", "model", "model_not_found", 404
        )
    if file.name.rpartition(".")[2] not in EXTENSIONS:
        raise RequestRejected(f"Invalid file format. Supported formats: {EXTENSIONS}", "file")
    if len(file.data) > 25 * 2**20:
        raise RequestRejected("Maximum content size limit (26214400) exceeded.", status=413)
    is_current_model = body["model"] == "gpt-transcribe"
    if ("language" if is_current_model else "languages") in body or (
        is_current_model and body["response_format"] != "json"
    ):
        raise RequestRejected("This model does not support that parameter.", code="unsupported_parameter")
    if not isinstance(answer := server.get_next_reply(request), Answer):
        return answer
    reply = {"text": answer.text, "usage": {"type": "duration", "seconds": 60}}
    Transcription.model_validate(reply)
    return Raw(reply)


class _WithoutFile(Params):
    file: str


def create_speech(server, request):
    """Return audio whose samples are the input text in UTF-16, so that a test can decode it."""
    request.api, body = "speech", request.body
    check_type(body, SpeechCreateParams, server.allowed_keys)
    if "tts" not in body["model"]:
        raise RequestRejected(f"The model {body['model']} does not speak.", "model", "model_not_found", 404)
    if not 1 <= len(body["input"]) <= 4096:
        raise RequestRejected("String should have from 1 to 4096 characters.", "input")
    if not isinstance(answer := server.get_next_reply(request), Answer):
        return answer
    frames = body["input"].encode("utf-16-le")
    return Raw(encode_wav(frames) if body.get("response_format") == "wav" else b"ID3\x04" + frames)
