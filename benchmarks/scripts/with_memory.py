"""The benchmark's conversations under `Window` alone, or under all four memories."""

import sys
from pathlib import Path

import chatscript
from chatscript import Conversation, Window

HEAVY_MODULES = {
    "apsw",
    "sqlite_vec",
    "qdrant_client",
    "numpy",
    "openai",
    "pypdf",
    "bs4",
    "semantic_text_splitter",
}

memory_kind, (conversations, turns) = sys.argv[1], map(int, sys.argv[2:])
memory: list[object] = [Window(messages=20)]
if memory_kind == "all":
    documents = Path(__file__).parents[2] / "docs"
    memory += [chatscript.Summary(), chatscript.Recall("bench"), chatscript.Knowledge(documents)]
for number in range(conversations):
    bot = Conversation(f"bot-{number}", memory=memory)
    bot.system("Answer in a paragraph.")
    for turn in range(turns):
        bot.user(f"Question {number}.{turn}: what comes next?")
        print(bot.assistant())
if bot.last.replayed and (imported := HEAVY_MODULES & set(sys.modules)):
    sys.exit(f"A replay imported {imported}.")
