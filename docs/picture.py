"""Draws docs/run.svg: the README's script, really run on a terminal with the local model."""

import os
import re
import sys
import tempfile
from html import escape
from itertools import groupby
from pathlib import Path

import pexpect
import pyte

DOCS = Path(__file__).parent
RUN = "chatscript run guide.py --model local"
COMMANDS = [RUN, f"sed -i s/sight/dish/ guide.py; {RUN}", f"sed -i s/dish/sight/ guide.py; {RUN}"]
COLUMNS, CELL, ROW = 100, 7.8, 17
COLOURS = {"default": "#d4d8de", "green": "#7ec77f", "brown": "#e5c07b", "cyan": "#6cb6ff"}


def terminal() -> pyte.Screen:
    screen = pyte.Screen(COLUMNS, 60)
    stream = pyte.Stream(screen)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "TERM": "xterm"}
    with tempfile.TemporaryDirectory() as folder:
        readme = (DOCS.parent / "README.md").read_text(encoding="utf-8")
        Path(folder, "guide.py").write_text(re.findall(r"```python\n(.*?)```", readme, re.DOTALL)[0])
        for command in COMMANDS:
            stream.feed(f"\x1b[36m$ {command}\x1b[0m\r\n")
            shell = pexpect.spawn(
                "sh", ["-c", command], 600, cwd=folder, env=environment, dimensions=(60, COLUMNS)
            )
            stream.feed(shell.read().decode() + "\r\n")
    return screen


def drawing(screen: pyte.Screen) -> str:
    rows = []
    for y in range(screen.cursor.y - 1):
        cells = (screen.buffer[y][x] for x in range(len(screen.display[y].rstrip())))
        spans = "".join(
            f'<tspan fill="{COLOURS.get(colour, COLOURS["default"])}" font-weight="{700 if bold else 400}">'
            f"{escape(''.join(cell.data for cell in run))}</tspan>"
            for (colour, bold), run in groupby(cells, lambda cell: (cell.fg, cell.bold))
        )
        rows += [f'<text x="16" y="{28 + y * ROW}" xml:space="preserve">{spans}</text>'] if spans else []
    size = f'width="{COLUMNS * CELL + 32:.0f}" height="{screen.cursor.y * ROW + 12}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="monospace" font-size="13">'
    return "\n".join([head, f'<rect {size} rx="8" fill="#1c2026"/>', *rows, "</svg>\n"])


(DOCS / "run.svg").write_text(drawing(terminal()), encoding="utf-8")
