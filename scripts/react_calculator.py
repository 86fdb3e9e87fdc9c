"""A calculator for a model with no function calling, by the ReAct text protocol."""

from chatscript import Conversation
from chatscript.tools import calculator

bot = Conversation(
    "react_calculator", tools=[calculator], react=True, reasoning_effort="none", temperature=0, max_tokens=200
)

for question in ["What is 1234 * 5678?", "What is 987654 / 321?"]:
    bot.user(question)
    print(bot.assistant())
