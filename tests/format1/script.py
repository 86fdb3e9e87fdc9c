"""A test fixture that makes every kind of recording, and prints what each gave."""

import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Literal

import chatscript as cs
from chatscript import Conversation, tools

PNG = b"\x89PNG\r\n\x1a\n fixture"
WAV = b"RIFF\0\0\0\0WAVE fixture"
got = {}


def asked(name, text="Say something.", **options):
    bot = Conversation(name, **options)
    bot.user(text)
    return bot


def turns(name, questions, **options):
    bot = Conversation(name, **options)
    bot.system("Be brief.")
    for question in questions:
        bot.user(question)
        bot.assistant()
    got[name] = str(bot)
    return bot


turns("chat", ["Café 🌫?", " odd\r\n\ttext \x1b "], api="chat", temperature=1.0, extra={"user": "fixture"})
turns("responses", ["Think hard.", "Think again."], api="responses", reasoning_effort="low", max_tokens=99)
turns("Odd: Name/A", ["Hello."], model="other-model")
turns("takes", ["First.", "Second."])
turns("edited", ["First.", "Second."])

bot = asked("scripted")
bot.assistant("Scripted.")
bot.user("And then?")
bot.assistant("Pinned.", overwrite=True)
bot.user("And last?")
got["scripted"] = bot.assistant()

got["lines"] = [asked("lines", text).assistant() for text in ("One.", "Two.")]
bot = turns("parent", ["First.", "Second."])
bot.rewind(1)
fork = bot.fork("fork", seed=7)
for each in (bot, fork):
    each.user("Another way.")
    got[f"{each.name} after rewind"] = "".join(each.stream())

bot = asked("assistant")
bot.use(cs.Assistant("critic", system="Find fault.", model="other-model"))
got["assistant"] = bot.assistant()
got["samples"] = asked("samples").samples(2)


@dataclass
class Count:
    """How many there are."""

    number: int
    unit: Literal["cats", "dogs"] = "cats"


schema = {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]}
got["schema"] = asked("schema", "Count them.").extract(schema)
got["dataclass"] = repr(asked("dataclass", "Count them.").extract(Count))


def double(number: int, note: str | None = None) -> int:
    """Double a number."""
    Path("ran").touch()
    return 2 * number


def broken() -> str:
    """Always fails."""
    Path("ran").touch()
    raise ValueError("out of order")


turns("tools/own", ["Call double."], tools=[double])
turns("tools/responses", ["Call double."], tools=[double], api="responses")
turns("tools/failed", ["Call broken."], tools=[broken])
turns("tools/react", ["React."], tools=[double], react=True)
turns("tools/built-in", ["Call calculator."], tools=[tools.calculator])
# The name, signature and docstring of each are in the key.
OFFERED = "ask_model image page_links read_file read_page run_python run_shell web_search write_file"
turns("tools/offered", ["Call none."], tools=[getattr(tools, name) for name in OFFERED.split()])

Path("picture.png").write_bytes(PNG)
bot = Conversation("attachments")
bot.user("Look.", attach=["picture.png", "documents/bins.md"])
got["attachments"] = bot.assistant()

QUESTIONS = ["When do the bins go out?", "Where is the router?", "What if the light is red?"]
turns("memory/window", QUESTIONS, memory=[cs.Window(messages=2, tokens=500)])
turns("memory/summary", QUESTIONS, memory=[cs.Summary(after_tokens=20, max_tokens=10)])
turns("memory/told", ["The cat is called Fog."], memory=[cs.Recall("notes")])
turns("memory/recall", ["What is the cat called?"], memory=[cs.Recall("notes")])
turns("memory/knowledge", QUESTIONS[:1], memory=[cs.Knowledge("documents")])


def value():
    Path("ran").touch()
    return {"day": date(2027, 1, 2), "price": Decimal("1.50"), "pair": (1, None)}


got["once"] = repr(cs.once("value", value))
got["embed"] = cs.embed(["fog", "mist"])
got["complete"] = cs.complete("The fog", max_tokens=20)
got["image"] = [path.read_bytes().hex() for path in cs.image("A harbour.")]
got["speak"] = cs.speak("Hello.", to="hello.wav", model="fixture-tts").read_bytes().hex()
got["moderate"] = cs.moderate("Some violence here.").categories
got["transcribe"] = cs.transcribe(WAV)
print(json.dumps(got, indent=1))
