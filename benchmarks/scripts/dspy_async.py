"""The work of in_parallel.py, through DSPy's async client."""

import asyncio
import os
import sys
import time

import dspy  # type: ignore[import-not-found]
from dspy.lm15 import Message, Request  # type: ignore[import-not-found]

items, workers, distinct = map(int, sys.argv[1:])
lm = dspy.LM("openai/bench-model", model_type="chat", api_base=os.environ["OPENAI_BASE_URL"])


async def main() -> None:
    semaphore = asyncio.Semaphore(workers)

    async def request_reply(number: int) -> object:
        async with semaphore:
            message = Message.user(f"Question {number}: what comes next?")
            return (await lm.acall(Request(model=lm.model, messages=(message,)))).text

    first_reply = await request_reply(-1)
    start = time.perf_counter()
    answers = await asyncio.gather(*(request_reply(number % distinct) for number in range(items)))
    print(time.perf_counter() - start)
    assert answers == [first_reply] * items


asyncio.run(main())
