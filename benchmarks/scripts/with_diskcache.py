"""The benchmark's conversations with a hand-written cache, which imports openai only on a cache miss."""

import functools
import hashlib
import json
import sys

import diskcache

MODEL = "bench-model"
cache = diskcache.Cache("cache")


@functools.cache
def get_client():  # type: ignore[no-untyped-def]
    import openai

    return openai.OpenAI()


def request_reply(messages: list[dict[str, str]]) -> str:
    key = hashlib.sha256(json.dumps([MODEL, messages]).encode()).hexdigest()
    answer = cache.get(key)
    if answer is None:
        reply = get_client().chat.completions.create(model=MODEL, messages=messages)
        answer = cache[key] = reply.choices[0].message.content
    return str(answer)


conversations, turns = map(int, sys.argv[1:])
for number in range(conversations):
    messages = [{"role": "system", "content": "Answer in a paragraph."}]
    for turn in range(turns):
        messages.append({"role": "user", "content": f"Question {number}.{turn}: what comes next?"})
        answer = request_reply(messages)
        messages.append({"role": "assistant", "content": answer})
        print(answer)
