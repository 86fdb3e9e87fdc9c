"""Transcribes recordings of 1 MB, which is half a minute of speech."""

import sys
from pathlib import Path

from chatscript import transcribe

for turn in range(int(sys.argv[2])):
    if not (file := Path(f"{turn}.wav")).exists():
        file.write_bytes(f"RIFF....WAVE Question 0.{turn}:".encode() + bytes(1_000_000))
    print(transcribe(file))
