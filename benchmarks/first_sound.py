"""The time from the end of a spoken question to the first sound of its answer, on real local models.

Usage: `.venv/bin/python -m benchmarks.first_sound [MODEL]`, on Linux only. espeak-ng synthesizes each
question, Whisper base transcribes it, and ALSA writes the answer to a file that is polled. Timing starts when
the recording is submitted, and the silence that ends microphone input is added.
"""

import os
import sys
import tempfile
import threading
import time
from pathlib import Path
from statistics import median

from chatscript import Conversation, VoiceChat, configure, speak
from chatscript.voice.chat import INSTRUCTIONS

QUESTIONS = [
    "Why is the sky blue?",
    "How do I make a cup of tea?",
    "Tell me about the planet Mars.",
    "What should I see in London?",
    "How does a computer work?",
]
ROUNDS = 3
ALSA_CONFIG = """
pcm.null { type null }
pcm.default { type file; slave.pcm null; file "DIRECTORY/sound"; truncate false }
"""


def create_conversation() -> Conversation:
    chat = Conversation("bench", temperature=0, max_tokens=200)
    chat.system(INSTRUCTIONS)
    return chat


def request_complete_reply(question: str) -> str:
    (chat := create_conversation()).user(question)
    return chat.assistant()


def measure_latency(question: Path, speaker_directory: Path, streaming: bool) -> tuple[float, float]:
    """Return the seconds until `question` is transcribed, and until the first sound is played."""
    for file in speaker_directory.iterdir():
        file.unlink()
    timestamps, stopped = [], threading.Event()

    def has_played() -> bool:
        return any(file.stat().st_size for file in speaker_directory.iterdir())

    def poll_speaker() -> None:
        while not has_played() and not stopped.wait(0.005):
            pass
        timestamps.append(time.perf_counter())

    chat = VoiceChat(
        create_conversation(),
        on_question=lambda _: timestamps.append(time.perf_counter()),
        respond=None if streaming else request_complete_reply,
        log=False,
    )
    (watcher := threading.Thread(target=poll_speaker)).start()
    start = time.perf_counter()
    try:
        chat.run(audio=question)
    finally:
        stopped.set()
        watcher.join()
    if not has_played():
        sys.exit("Nothing was played.")
    return timestamps[0] - start, timestamps[1] - start


def main(directory: Path) -> None:
    configure(mode="live", model=sys.argv[1] if sys.argv[1:] else "local")
    speaker_directory, alsa_config_path = directory / "speaker", directory / "alsa.conf"
    speaker_directory.mkdir()
    alsa_config_path.write_text(ALSA_CONFIG.replace("DIRECTORY", str(speaker_directory)))
    os.environ.update(ALSA_CONFIG_PATH=str(alsa_config_path), PULSE_SERVER=f"unix:{directory}/none")
    questions = [directory / f"{number}.wav" for number in range(len(QUESTIONS))]
    for text, file in zip(QUESTIONS, questions, strict=True):
        speak(text, file, voice="en-us")
    measure_latency(questions[-1], speaker_directory, streaming=True)  # a warm-up, which loads the models

    latencies_by_mode: dict[bool, list[tuple[float, float]]] = {True: [], False: []}
    for streaming in [True, False] * ROUNDS:
        latencies_by_mode[streaming] += [
            measure_latency(question, speaker_directory, streaming) for question in questions
        ]
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}; medians of {len(latencies_by_mode[True])}")
    for streaming, latencies in latencies_by_mode.items():
        transcription_time, first_sound_time = map(median, zip(*latencies, strict=True))
        print(
            f"{'First sentence' if streaming else 'Whole reply':15}"
            f"{VoiceChat.silence + first_sound_time:.2f} s = "
            f"{VoiceChat.silence} silence + {transcription_time:.2f} Whisper + "
            f"{first_sound_time - transcription_time:.2f} model and voice"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="chatscript-bench-") as temporary_directory:
        main(Path(temporary_directory))
