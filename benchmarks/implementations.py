"""The implementations to compare.

Each command takes a conversation count and a turn count, and prints every reply.
"""

from dataclasses import dataclass
from pathlib import Path

from .install import CHATSCRIPT_VENV, PEERS_VENV

SCRIPTS = Path(__file__).parent / "scripts"


@dataclass(frozen=True)
class Implementation:
    name: str
    command: tuple[str | Path, ...]


RUN = Implementation(
    "chatscript run", (CHATSCRIPT_VENV / "bin/chatscript", "run", SCRIPTS / "with_chatscript.py", "--")
)
PYTHON = Implementation("python", (CHATSCRIPT_VENV / "bin/python", SCRIPTS / "with_chatscript.py"))
DSPY = Implementation("DSPy", (PEERS_VENV / "bin/python", SCRIPTS / "with_dspy.py"))
DISKCACHE = Implementation("hand-rolled", (PEERS_VENV / "bin/python", SCRIPTS / "with_diskcache.py"))
IMPLEMENTATIONS = (RUN, PYTHON, DSPY, DISKCACHE)
