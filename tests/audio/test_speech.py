"""`transcribe()` and `speak()`, with the fake server, the system voice and real Whisper."""

import json
import sys
import wave

import pytest
from support.audio_device import requires_whisper, synthesize_speech
from support.fake import Answer, Failure, Raw
from support.fake.audio import encode_wav
from support.fake.forms import parse_form
from support.project import require_program

from chatscript import BudgetExceeded, ConfigError, ModelError, NotRecorded, configure, speak, transcribe
from chatscript.core.run import get_run

WAV_CLIP = encode_wav(b"\1\2" * 800)
WHISPER_TINY = "local:whisper-tiny"


def test_transcription_is_cached_by_audio_bytes_and_counted_in_cost(in_process_project, server):
    configure(model="gpt-6-luna")
    (in_process_project.path / "memo.dat").write_bytes(WAV_CLIP)
    server.script(" Hello. ", "Other", "Bonjour", "Salut")
    assert transcribe("memo.dat") == transcribe(WAV_CLIP) == "Hello."
    assert get_run().budget.spent.cost == pytest.approx(0.27 / 60)
    assert transcribe(WAV_CLIP + b"\0\0") == "Other"
    assert transcribe(WAV_CLIP, language="fr") == "Bonjour"
    assert transcribe(WAV_CLIP, language="fr", model="whisper-1") == "Salut"
    first, _, third, fourth = map(parse_form, server.requests)
    assert first["model"] == "gpt-transcribe" and first["file"] == ("audio.wav", "audio/wav", WAV_CLIP)
    assert (third["languages"], fourth["language"]) == (["fr"], "fr")
    assert not (in_process_project.conversations / "media").exists()


def test_translation_is_separate_chat_request_that_reuses_transcription(in_process_project, server):
    configure(model="writer")
    server.script("Bonjour", Failure(400, "no"), "Hello", Answer("Hel", finish="length"))
    with pytest.raises(ModelError):
        transcribe(WAV_CLIP, translate=True)
    assert transcribe(WAV_CLIP, translate=True) == transcribe(WAV_CLIP, translate=True) == "Hello"
    assert transcribe(WAV_CLIP) == "Bonjour"
    assert [request.api for request in server.requests] == ["transcriptions", "chat", "chat"]
    assert (server.requests[2].prompt, server.requests[2].body["model"]) == ("Bonjour", "writer")
    configure(model="another")
    with pytest.raises(ModelError, match="translate"):
        transcribe(WAV_CLIP, translate=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "audio_call, expected_error",
    [
        (lambda: transcribe(WAV_CLIP + bytes(25_000_000)), r"takes 25 MB\. Compress"),
        (lambda: transcribe(b"plain text"), "not audio that the API takes"),
        (lambda: transcribe("absent.wav"), "Cannot read absent.wav"),
        (lambda: transcribe(WAV_CLIP, modle="x"), "Did you mean 'model'"),
        pytest.param(
            lambda: transcribe(b"plain text", model="local"),
            "no sound that can be decoded",
            marks=requires_whisper,
        ),
        (lambda: speak(" "), "nothing to say"),
        (lambda: speak("Hi", "a.mp3"), r"End the name in \.wav"),
        (lambda: speak("Hi", "no/a.wav", model="tts-1"), "no directory no"),
        (lambda: speak("x" * 4097, "a.wav", model="tts-1"), "takes 4,096"),
    ],
)
def test_invalid_input_is_rejected_before_any_request(in_process_project, server, audio_call, expected_error):
    with pytest.raises(ConfigError, match=expected_error):
        audio_call()
    assert not server.requests


@pytest.mark.parametrize(
    "audio_call", [lambda: transcribe(WAV_CLIP), lambda: speak("Hi", "a.wav", model="tts-1")]
)
def test_audio_calls_obey_limits_and_do_not_record_invalid_responses(in_process_project, server, audio_call):
    server.script(Raw({"error": {"message": "busy"}}), Raw(b"<html>"))
    for expected_error in ("busy", "not a reply"):
        with pytest.raises(ModelError, match=expected_error):
            audio_call()
    configure(max_requests=0)
    with pytest.raises(BudgetExceeded):
        audio_call()
    configure(mode="offline")
    with pytest.raises(NotRecorded):
        audio_call()
    assert len(server.requests) == 2


def test_missing_transcription_endpoint_suggests_local_whisper(in_process_project, server):
    server.script(Failure(404, "page not found"))
    with pytest.raises(ModelError, match="--transcriber local"):
        transcribe(WAV_CLIP)


def test_audio_commands_print_results_and_clone_replays_without_sdk(preloaded_project, server):
    (preloaded_project.path / "a.wav").write_bytes(WAV_CLIP)
    server.script("Hola", "Hello", "", "Ola")
    assert preloaded_project.chatscript("transcribe", "a.wav")[1:] == ("Hola\n", "", 1)
    assert preloaded_project.chatscript("transcribe", "a.wav", "--translate", "--json")[1:] == (
        '{"text": "Hello"}\n',
        "",
        1,
    )
    assert preloaded_project.chatscript("speak", "Hi", "-o", "b.mp3", "--model", "tts-1")[1:] == (
        "b.mp3\n",
        "",
        1,
    )
    assert preloaded_project.chatscript("transcribe", "a.wav", "--overwrite").stdout == "Ola\n"
    clone = preloaded_project.clone()
    replay = clone.python("""
        import sys
        print(transcribe("a.wav"), transcribe("a.wav", True), speak("Hi", "c.mp3", model="tts-1"))
        print({"openai", "numpy", "markdown_it"} & set(sys.modules))
    """)
    assert replay.stdout == "Ola Hello c.mp3\nset()\n"
    assert (clone.path / "c.mp3").read_bytes() == b"ID3\x04H\0i\0"
    next((clone.conversations / "media").iterdir()).write_text("a Git LFS pointer")
    assert (
        "has changed" in clone.chatscript("speak", "Hi", "-o", "b.mp3", "--model", "tts-1", status=2).stderr
    )


def test_system_voice_does_not_interpret_markup_or_options_in_text(in_process_project, server):
    require_program("espeak-ng")
    configure(model="gpt-6-luna")

    def synthesize_speech(text):
        return speak(text, "out.wav").read_bytes()

    assert synthesize_speech("say [[h@l'oU]] now") == synthesize_speech("say   h@l'oU   now")
    assert synthesize_speech("\x01400S fast") == synthesize_speech(" 400S fast")
    assert len(synthesize_speech('<break time="0s"/>')) > len(synthesize_speech("break"))
    assert synthesize_speech("-w other.wav; touch other.wav").startswith(b"RIFF")
    assert [file.name for file in in_process_project.path.iterdir()] == ["out.wav"] and not server.requests
    with pytest.raises(ConfigError, match="voice does not exist"):
        speak("Hi", "out.wav", voice="nobody")


def test_speak_command_plays_audio_on_output_device(project, fake_audio_device):
    reply = "Like [so](https://a.org).\n```\nls\n```"
    result = project.chatscript("speak", "--markdown", "--json", input=reply)
    assert json.loads(result.stdout) == {
        "path": None,
        "text": "Like so.",
        "code": ["ls"],
        "links": ["https://a.org"],
    }
    project.chatscript("speak", "Like so.", "-o", "same.wav")
    with wave.open(str(project.path / "same.wav")) as wav_file:
        assert wav_file.readframes(5000) in b"".join(fake_audio_device.read_played_sounds())
    project.chatscript("speak", "From the server", "--model", "tts-1")
    assert "From the server".encode("utf-16-le") in b"".join(fake_audio_device.read_played_sounds())


def test_speech_that_is_not_pcm_is_refused_for_playback(in_process_project, server):
    server.script(Raw(WAV_CLIP[:20] + b"\7\0" + WAV_CLIP[22:]))  # format 7 is mu-law
    with pytest.raises(ConfigError, match="not PCM WAV"):
        speak("Hi", model="tts-1")


def test_missing_system_voice_or_speaker_prints_hint(project, fake_audio_device):
    assert (
        "apt install espeak-ng" in project.chatscript("speak", "Hi", env={"PATH": "/none"}, status=2).stderr
    )
    fake_audio_device.remove_devices()
    assert "Connect a speaker" in project.chatscript("speak", "Hi", status=2).stderr


@pytest.mark.slow
@pytest.mark.timeout(600)
@requires_whisper
def test_whisper_transcribes_translates_and_returns_empty_text_for_silence(in_process_project, server):
    question_audio = synthesize_speech("What is the capital of France?", in_process_project.path / "q.wav")
    assert "France" in transcribe(question_audio, model=WHISPER_TINY)
    german_audio = synthesize_speech("Ich habe eine Frage.", in_process_project.path / "de.wav", "de")
    assert "Frage" in transcribe(german_audio, model=WHISPER_TINY)
    assert "question" in transcribe(german_audio, translate=True, language="de", model=WHISPER_TINY).lower()
    assert transcribe(encode_wav(bytes(64_000)), model=WHISPER_TINY) == ""
    with pytest.raises(ConfigError, match="no language 'French'"):
        transcribe(question_audio, language="French", model=WHISPER_TINY)
    with pytest.raises(ConfigError, match="whisper-tiny, whisper-base"):
        transcribe(question_audio, model="local:135M")
    assert not server.requests


@pytest.mark.slow
@pytest.mark.timeout(600)
@requires_whisper
def test_local_transcription_uploads_no_audio_and_does_not_reuse_server_take(in_process_project, server):
    server.script("From the server")
    assert transcribe(WAV_CLIP) == "From the server"
    configure(model="local:135M")
    assert transcribe(WAV_CLIP) == ""
    assert len(server.requests) == 1


@pytest.mark.skipif(sys.version_info < (3, 15), reason="local Whisper is available")
def test_local_whisper_names_the_python_version_that_it_needs(in_process_project):
    with pytest.raises(ConfigError, match=r"onnxruntime has no build for Python 3\.15.*Use Python 3\.14"):
        transcribe(WAV_CLIP, model="local")
