"""How these fixtures were made: `PYTHONPATH=tests python tests/format1/record.py`."""

import json
import re
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from fake import Answer, FakeServer
from project import Project

HERE = Path(__file__).parent
CALLS = {"double": {"number": 21}, "broken": {}, "calculator": {"expression": "6 * 7"}}
SAID = re.compile(r"fixture \d+: [\w ]+\.|Edited by hand\.|Pinned\.")
OPENED = [
    "takes takes:1",
    "takes takes:2",
    "takes edited:1",
    "takes scripted:2",
    *(f"show {name}" for name in ("takes@1", "takes@2", "edited@1", "thread", "fork")),
]


def respond(request):
    role, text = request.messages[-1] if request.messages else ("user", "Spoken.")
    name = text.removeprefix("Call ").removesuffix(".")
    if role == "user" and name in CALLS:
        return Answer(calls=[(name, CALLS[name])], reasoning=request.api == "responses")
    if text.endswith("React."):
        return 'Thought: double it.\nAction: double\nAction Input: {"number": 21}'
    if text == "Count them.":
        return '{"number": "many"}'
    if "Answer again" in text:
        return '{"number": 3}'
    return Answer(f"fixture {request.number}: {text[:40]}", reasoning=request.api == "responses")


def record(project):
    project.env |= {"CHATSCRIPT_PROVIDER": "test-fixture", "CHATSCRIPT_MODEL": "fixture-model"}
    shutil.copytree(HERE / "documents", project.path / "documents")
    shutil.copy(HERE / "script.py", project.path)
    project.chatscript("run", "script.py")
    project.chatscript("run", "script.py", "--redo", "takes:1")
    edited = project.transcript("edited")
    edited.write_text(re.sub(r"fixture \d+: First.", "Edited by hand.", edited.read_text()))
    project.chatscript("chat", "thread", input="Typed first.\nTyped by mistake.\n/undo\nTyped second.\n")
    printed = project.chatscript("run", "script.py").out
    (HERE / "printed.json").write_text(printed)
    opened = {command: SAID.findall(project.chatscript(*command.split()).out) for command in OPENED}
    (HERE / "opened.json").write_text(json.dumps(opened, indent=1) + "\n")

    shutil.copytree(
        project.conversations, HERE / "conversations", ignore=shutil.ignore_patterns(".cache", "outputs")
    )
    with closing(sqlite3.connect(project.conversations / ".cache/cache.db", isolation_level=None)) as cache:
        cache.execute("DELETE FROM Cache WHERE key LIKE 'documents %'")  # it holds this machine's paths
        cache.execute("VACUUM INTO ?", [str(HERE / "cache.db")])


if (HERE / "conversations").exists():
    sys.exit("Format 1 is recorded already, and stays as it is.")
with FakeServer() as server, tempfile.TemporaryDirectory() as folder:
    server.responder = respond
    server.embedder = lambda text: [1.0, len(text) / 64, 0.5, 0.25]
    record(Project(Path(folder), server))
