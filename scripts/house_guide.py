"""A guide to a holiday house: it looks things up in the house's notes, and remembers its guests."""

from pathlib import Path

from chatscript import Conversation, Knowledge, Recall, Window

memory = [Window(messages=4), Recall("guests"), Knowledge(Path(__file__).with_name("house"), max_tokens=60)]


def visit(day, *questions):
    guide = Conversation(f"house/{day}", memory=memory, reasoning_effort="none", temperature=0, max_tokens=60)
    guide.system("You help the guests of a holiday house. Answer in one short sentence.")
    for question in questions:
        guide.user(question)
        guide.assistant()


visit("monday", "What is the wifi password?", "My dog is called Biscuit. Which room can dogs sleep in?")
visit("friday", "What is the name of my dog?", "Which day are the bins collected?")
