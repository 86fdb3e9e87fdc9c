"""Tool identities, code hashes and cache keys, which are equal on every version of Python.

The tools' values are those that the released code computes on Python 3.11. CI checks them on 3.14 and 3.15.
"""

import re
import sys

import pytest
from support.fake import Answer

PINNED_MODULE = '''
import enum
from dataclasses import dataclass, field
from typing import Annotated, List, Literal, NamedTuple, NotRequired, Optional, TypedDict

from chatscript.conversation.toolcalls.code_hash import hash_tool_code
from chatscript.conversation.toolcalls.tool import tool

class Size(enum.Enum):
    S = "s"

class Note(TypedDict):
    text: str
    pin: NotRequired[bool]

class Spot(NamedTuple):
    x: float = 0.5

@dataclass(slots=True)
class Box:
    """A box.

    It holds things."""
    size: Size
    at: Spot
    notes: List[Note] = field(default_factory=list)
    inner: Optional["Box"] = None

@tool(timeout=3)
async def pack(box: Box, n: Annotated[int, "count"] = 2, *, how: Literal["up", "down"] | None = None):
    """Pack it.

        Indented.
    """
    def label(x: int, width=4) -> str:
        return f"{x!r:>{width}} {x=} " "and" f"{x:.2f}{{}}{x:}{x:{width}}" + f"" + f"{'é'}"
    match n:
        case [1, *rest] | {"a": rest}:
            return [label(i) async for i in rest if i is not None]
    try:
        return (lambda y=b"x": y)(), -1.5, ...
    except* ValueError:
        pass

print(pack.identity()["takes"], repr(pack.description), hash_tool_code(pack.fn, None), sep="\\n")
'''
EXPECTED_SIGNATURE = (
    'box: Box{size: Size["s"], at: Spot{x: float = 0.5}, notes: list[Note{text: str, pin: bool = ...}] = ...,'
    ' inner: Box | None = null} "A box.\\n\\nIt holds things.", n: int "count" = 2,'
    ' how: "down" | "up" | None = null'
)


AGENT_SCRIPT = """
    def get_value(count: int = 1):
        "Return the value."
        import json
        from os import path

        return json.dumps({key: path.sep for key in range(count)})

    bot = Conversation("bot", tools=[tool(get_value, replay=True)], provider="pinned", model="pinned")
    bot.user("Q")
    bot.assistant()
"""


def read_hex_fields(path, name):
    """Return the hexadecimal value of each field `name` in the transcript at `path`."""
    return re.findall(rf"^ +{name}: ['\"]?([0-9a-f]+)", path.read_text(), re.MULTILINE)


@pytest.mark.parametrize("header", ["", "from __future__ import annotations"], ids=["deferred", "strings"])
def test_tool_identity_and_code_hash_are_pinned(project, header):
    """A change to these values would run, or bill, every recorded agent again."""
    project.write("pinned.py", header + PINNED_MODULE)
    output = project.run_command(sys.executable, "pinned.py").stdout
    assert output.splitlines() == [EXPECTED_SIGNATURE, repr("Pack it.\n\nIndented."), "37a579eb07f9"]


def test_cache_key_and_code_hash_of_a_tool_with_imports_are_pinned(project, server):
    server.script(Answer(calls=[("get_value", {})]), "done")
    project.python(AGENT_SCRIPT)
    assert read_hex_fields(project.get_transcript_path("bot"), "code") == ["e73b258ac0dd"]
    assert read_hex_fields(project.get_transcript_path("bot"), "key")[0] == "6b88876b04f7ce5ae36d9dd509fd9437"


def test_code_hashes_of_once_are_pinned(project):
    project.python("""
        import enum, uuid

        class Size(enum.Enum):
            S = "s"

        once("stdlib", uuid.uuid4)
        once("enum", lambda: Size("s").value)
    """)
    hashes = [
        read_hex_fields(project.get_transcript_path(f"calls/once/{name}"), "code")
        for name in ("stdlib", "enum")
    ]
    assert hashes == [["0a1a891d4f20"], ["56ff063f0768"]]
