"""A minimal Chat Completions server in its own process. It counts requests and does not validate them."""

import json
import multiprocessing
import random
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

REPLY_LENGTH = 600
WORDS = ["fog", "settles", "over", "the", "harbour", "while", "boats", "wait", "for", "morning", "light."]


@cache
def generate_reply(question: str) -> str:
    """Return deterministic text that is unique to `question`, an ID such as "3.14"."""
    words = random.Random(question).choices(WORDS, k=REPLY_LENGTH // 3)
    return f"On {question}, {' '.join(words)}"[: REPLY_LENGTH - 1] + "."


def build_embeddings(texts: list[str]) -> dict[str, object]:
    vectors = (random.Random(text).choices([0.0, 0.1, 0.2], k=64) for text in texts)
    return {"data": [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]}


def build_image(prompt: str, small: bool) -> dict[str, object]:
    """Return an image response: a PNG signature, the reply to `prompt`, and 1.5 MB unless `small`."""
    data = (
        b"\x89PNG"
        + generate_reply(prompt).encode()
        + random.Random(prompt).randbytes(0 if small else 1_500_000)
    )
    return {"data": [{"b64_json": b64encode(data).decode()}]}


def build_stream(chunk_count: int) -> bytes:
    """Return server-sent events for `chunk_count` words of Markdown, one word in each event."""
    words = random.Random(chunk_count).choices(
        [*WORDS * 5, "**mist**", "`tide`", "\n\n", "\n- "], k=chunk_count
    )
    choices: list[dict[str, object]] = [{"delta": {"content": f"{word} "}} for word in words]
    choices.append({"delta": {}, "finish_reason": "stop"})
    events = [*(json.dumps({"choices": [{"index": 0, **choice}]}) for choice in choices), "[DONE]"]
    return "".join(f"data: {event}\n\n" for event in events).encode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1  # send the headers and the body in one write
    request_count = 0

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path.endswith("/embeddings"):
            self._send_response(build_embeddings(json.loads(body)["input"]))
            return
        if self.path.endswith("/images/generations"):
            Handler.request_count += 1
            self._send_response(build_image(json.loads(body)["prompt"], small=b'"low"' in body))
            return
        # Parsing a long history would take longer than the client took to send it.
        question, _, rest = body.rpartition(b"Question ")[2].decode().partition(":")
        if self.path.endswith("/audio/transcriptions"):
            Handler.request_count += 1
            self._send_response({"text": generate_reply(question)})
            return
        if rest.startswith(" at length"):
            self._send_response(build_stream(int(question)), "text/event-stream")
            return
        message: dict[str, object] = {"role": "assistant", "content": generate_reply(question)}
        if rest.startswith(" as JSON"):
            message["content"] = json.dumps({"text": generate_reply(question)})
        if rest.startswith(" go on"):
            step = int(question.partition(".")[2]) + 1
            function = {"name": "look_up", "arguments": json.dumps({"step": step})}
            message["tool_calls"] = [{"id": f"call_{step}", "type": "function", "function": function}]
        Handler.request_count += b'"Condense the text' not in body[:100]  # summaries are not counted
        self._send_response(
            {
                "id": "chatcmpl-bench",
                "object": "chat.completion",
                "created": 1,
                "model": "bench-model",
                "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
                "usage": {"prompt_tokens": 100, "completion_tokens": 150, "total_tokens": 250},
            }
        )

    def do_GET(self) -> None:
        self._send_response(Handler.request_count)

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _send_response(self, value: object, content_type: str = "application/json") -> None:
        content = value if isinstance(value, bytes) else json.dumps(value).encode()
        self.send_response(200)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)


@contextmanager
def run_server() -> Iterator[str]:
    """Run the server, and yield its base URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            process.terminate()
            process.join()


def get_request_count(url: str) -> int:
    connection = HTTPConnection(urlsplit(url).netloc)
    connection.request("GET", "/")
    count = int(connection.getresponse().read())
    connection.close()
    return count
