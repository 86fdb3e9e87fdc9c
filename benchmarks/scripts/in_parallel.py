"""`ITEMS WORKERS DISTINCT`: one-turn conversations under `parallel`. Prints the seconds, without start-up."""

import sys
import time

from chatscript import Conversation, parallel

items, workers, distinct = map(int, sys.argv[1:])


def request_reply(number: int) -> str:
    bot = Conversation(f"item/{number}")
    bot.user(f"Question {number}: what comes next?")
    return bot.assistant()


first_reply = request_reply(-1)
start = time.perf_counter()
answers = parallel(request_reply, [number % distinct for number in range(items)], workers)
print(time.perf_counter() - start)
assert answers == [first_reply] * items
