"""A fake audio device: ALSA reads microphone input from a file and writes speaker output to files."""

import subprocess
import sys
import wave

import numpy as np
import pytest

from support.project import require_program

requires_whisper = pytest.mark.skipif(
    sys.version_info >= (3, 15), reason="faster-whisper needs onnxruntime, which has no Python 3.15 build"
)

ASOUNDRC = """
pcm.!default {{
  type asym
  capture.pcm {{ type file; slave.pcm null; file "/dev/null"; infile "{0}/microphone"; format raw }}
  playback.pcm {{ type file; slave.pcm null; file "{0}/speaker"; truncate false; format raw }}
}}
pcm.null {{ type null }}
"""


def synthesize_speech(text, path, voice="en-us"):
    """Write `text` as speech to the WAV file at `path`, and return `path`."""
    subprocess.run([require_program("espeak-ng"), "-v", voice, "-s", "140", "-w", path, text], check=True)
    return path


def resample_wav(path):
    """Return the 16-bit mono samples of the WAV file at `path`, resampled to 16 kHz."""
    with wave.open(str(path)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16)
        sample_count = len(samples) * 16_000 // file.getframerate()
    resampled = np.fft.irfft(np.fft.rfft(samples), sample_count) * sample_count / len(samples)
    return resampled.clip(-32768, 32767).astype(np.int16).tobytes()


class FakeAudioDevice:
    def __init__(self, path):
        self.path = path
        path.mkdir()
        (path / "alsa.conf").write_text(ASOUNDRC.format(path))
        # These variables hide the machine's real audio devices.
        self.env = {"ALSA_CONFIG_PATH": str(path / "alsa.conf"), "PULSE_SERVER": f"unix:{path}/none"}
        self.set_microphone_input()

    def set_microphone_input(self, *parts, file="microphone"):
        """Write the microphone's input: each of `parts` is text to speak or a pause in seconds.

        The input restarts from the beginning whenever the microphone is opened.
        """
        with open(self.path / file, "wb") as samples:
            for part in (*parts, 8):
                if isinstance(part, str):
                    samples.write(resample_wav(synthesize_speech(part, self.path / "part.wav")))
                else:
                    samples.write(bytes(2 * int(part * 16_000)))

    def remove_devices(self):
        # PortAudio aborts on an empty configuration.
        (self.path / "alsa.conf").write_text("pcm.absent { type hw; card 99 }")

    def read_played_sounds(self):
        """Return the samples of each played sound, in order."""
        files = sorted(self.path.glob("speaker*"))
        return [data for file in files if (data := file.read_bytes())]


@pytest.fixture
def fake_audio_device(project):
    if sys.platform != "linux":
        pytest.skip("the virtual devices need ALSA")
    fake_audio_device = FakeAudioDevice(project.path.with_name("audio"))
    project.env |= fake_audio_device.env
    return fake_audio_device
