"""The benchmark's conversations, a message at a time through a broker."""

import sys

from chatscript import Broker, Conversation

conversations, turns = map(int, sys.argv[1:])
for number in range(conversations):
    bot = Conversation(f"bot-{number}")
    bot.system("Answer in a paragraph.")
    with Broker(bot, on_answer=lambda _, reply: print(reply)) as broker:
        for turn in range(turns):
            broker.put(f"Question {number}.{turn}: what comes next?")
