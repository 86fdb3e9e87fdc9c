"""A server with fixed latency and an optional rate limit, which records its peak concurrency."""

import asyncio
import json
import multiprocessing
import re
import socket
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .server import generate_reply


class SlowServer:
    def __init__(self, latency: float, rate_limit: int = 0) -> None:
        self._latency, self._rate_limit = latency, rate_limit
        self._request_times: deque[float] = deque()
        self._in_flight = 0
        self.request_count, self.peak_in_flight = (
            multiprocessing.RawValue("i", 0),
            multiprocessing.RawValue("i", 0),
        )

    @contextmanager
    def run_in_process(self) -> Iterator[str]:
        """Serve from a child process, and yield the base URL."""
        with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
            fork = multiprocessing.get_context("fork")
            process = fork.Process(target=lambda: asyncio.run(self._serve(listener)), daemon=True)
            process.start()
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
            finally:
                process.terminate()
                process.join()

    async def _serve(self, listener: socket.socket) -> None:
        await (
            await asyncio.start_server(self._handle_connection, sock=listener, backlog=1024)
        ).serve_forever()

    async def _handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while length := re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n")):
                await reader.readexactly(int(length[1]))
                status, reply = await self._build_response()
                body = json.dumps(reply)
                headers = (
                    f"HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {len(body)}"
                )
                writer.write(f"{headers}\r\n\r\n{body}".encode())
        writer.close()

    async def _build_response(self) -> tuple[str, object]:
        if self._rate_limit:
            now = time.monotonic()
            while self._request_times and self._request_times[0] < now - 1:
                self._request_times.popleft()
            if len(self._request_times) >= self._rate_limit:
                return "429 Too Many Requests\r\nretry-after: 1", {"error": {"code": "rate_limit_exceeded"}}
            self._request_times.append(now)
        self._in_flight += 1
        self.peak_in_flight.value = max(self.peak_in_flight.value, self._in_flight)
        await asyncio.sleep(self._latency)
        self._in_flight -= 1
        self.request_count.value += 1
        message = {"role": "assistant", "content": generate_reply("everything")}
        return "200 OK", {
            "model": "bench-model",
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 100, "completion_tokens": 150, "total_tokens": 250},
        }
