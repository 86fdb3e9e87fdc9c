"""The benchmark's conversations through DSPy's LM, which caches on disk by default."""

import os
import sys

import dspy  # type: ignore[import-not-found]
from dspy.lm15 import Message, Request  # type: ignore[import-not-found]

lm = dspy.LM("openai/bench-model", model_type="chat", api_base=os.environ["OPENAI_BASE_URL"])

conversations, turns = map(int, sys.argv[1:])
for number in range(conversations):
    messages = []
    for turn in range(turns):
        messages.append(Message.user(f"Question {number}.{turn}: what comes next?"))
        reply = lm(Request(model=lm.model, system="Answer in a paragraph.", messages=tuple(messages)))
        messages.append(reply.message)
        print(reply.text)
