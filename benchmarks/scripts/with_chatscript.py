"""The benchmark's conversations in chatscript."""

import sys

from chatscript import Conversation

conversations, turns = map(int, sys.argv[1:])
for number in range(conversations):
    bot = Conversation(f"bot-{number}")
    bot.system("Answer in a paragraph.")
    for turn in range(turns):
        bot.user(f"Question {number}.{turn}: what comes next?")
        print(bot.assistant())
