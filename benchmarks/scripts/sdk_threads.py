"""`ITEMS WORKERS`: the SDK alone on threads, storing nothing. Prints the seconds, without start-up."""

import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai

items, workers = map(int, sys.argv[1:3])
thread_state, tls = threading.local(), httpx2.create_ssl_context()


def request_reply(number: int) -> object:
    if not hasattr(thread_state, "sdk"):
        thread_state.sdk = openai.OpenAI(http_client=openai.DefaultHttpxClient(verify=tls))
    body = {"messages": [{"role": "user", "content": f"Question {number}: what comes next?"}]}
    url = f"{thread_state.sdk.base_url}chat/completions"
    return thread_state.sdk.post(url, cast_to=httpx2.Response, content=json.dumps(body).encode()).json()


request_reply(-1)
start = time.perf_counter()
with ThreadPoolExecutor(workers) as pool:
    list(pool.map(request_reply, range(items)))
print(time.perf_counter() - start)
