"""One turn in which the model calls a tool at every step but the last. Prints the text of each step."""

import sys

from chatscript import Conversation

reply_count = int(sys.argv[2])


def look_up(step: int, detailed: bool = False) -> str:
    """Find the next question."""
    return f"Question 0.{step}: {'go on' if step < reply_count - 1 else 'answer'}."


bot = Conversation("agent", tools=[look_up], max_steps=reply_count)
bot.user(look_up(0))
bot.assistant()
print(*(message.content for message in bot.messages if message.role == "assistant"), sep="\n")
if bot.last.replayed and (heavy_modules := sys.modules.keys() & {"pydantic", "asyncio"}):
    sys.exit(f"The replay imported {heavy_modules}.")
