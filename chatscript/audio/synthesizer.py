"""The operating system's own voice: espeak-ng, `say` or Windows' speech synthesizer."""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from chatscript.audio import programs
from chatscript.errors import ConfigError

# espeak-ng and `say` read [[...]] as phonemes or commands, and espeak-ng obeys some control characters.
_COMMANDS = re.compile(r"[\[\]\x00-\x09\x0b-\x1f\x7f]")
_POWERSHELL = (
    "$ErrorActionPreference = 'Stop'; Add-Type -AssemblyName System.Speech; "
    "$voice = New-Object System.Speech.Synthesis.SpeechSynthesizer; "
    "if ($env:SPEECH_VOICE) { $voice.SelectVoice($env:SPEECH_VOICE) }; "
    "if ($env:SPEECH_FILE) { $voice.SetOutputToWaveFile($env:SPEECH_FILE) }; "
    "$voice.Speak([IO.StreamReader]::new([Console]::OpenStandardInput()).ReadToEnd()); $voice.Dispose()"
)


def find_synthesizer() -> str:
    """Return the path of the speech synthesizer. Raise `ConfigError` if it is not installed."""
    name = {"darwin": "say", "win32": "powershell"}.get(sys.platform, "espeak-ng")
    if path := shutil.which(name):
        return path
    hint = "Put it on PATH"
    if name == "espeak-ng":
        hint = "Install it ('apt install espeak-ng', or 'dnf install espeak-ng')"
    raise ConfigError(f"There is no voice: {name} was not found. {hint}, or name a server's speech model.")


def speak_text(text: str, voice: str | None, file: str = "") -> None:
    """Speak `text` aloud, or into the WAV file `file`, and return when that is done."""
    env = None
    if sys.platform == "win32":
        options = ["-NoProfile", "-NonInteractive", "-Command", _POWERSHELL]
        env = {**os.environ, "SPEECH_VOICE": voice or "", "SPEECH_FILE": file}
    elif sys.platform == "darwin":
        options = ["-f", "-", *(["-o", file, "--data-format=LEI16@22050"] if file else [])]
    else:
        options = ["--stdin", "-b", "1", *(["-w", file] if file else [])]
    if voice and not env:
        options += ["-v", voice]
    process = programs.run_program([find_synthesizer(), *options], _COMMANDS.sub(" ", text), env)
    error_text = process.stderr.strip().rpartition("\n")[2].rstrip(".")
    if process.returncode:
        raise ConfigError(f"The system's voice failed: {error_text}. Check the name of the voice.")
    if error_text.startswith("error:"):  # with no sound card, espeak-ng still exits with 0
        raise ConfigError(
            f"The system's voice cannot play ({error_text}). Connect a speaker, or speak to a file."
        )


def synthesize_wav(text: str, voice: str | None) -> bytes:
    """Return `text`, spoken in `voice`, as WAV data."""
    with tempfile.TemporaryDirectory() as directory:
        speak_text(text, voice, str(file := Path(directory, "speech.wav")))
        return file.read_bytes()
