"""Live connections to MCP servers: one for each server in a process, closed when the process ends."""

import asyncio
import json
import logging
import math
import os
import tempfile
import threading
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from typing import Any, TextIO

import anyio
import httpx2
import mcp
from mcp import types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from chatscript.conversation.toolcalls.results import serialize_result
from chatscript.core.async_bridge import get_background_loop, run_awaitable
from chatscript.core.cancellation import raise_if_cancelled
from chatscript.core.forking import ForkSafeLock, call_after_fork
from chatscript.core.run import get_run
from chatscript.core.termination import install_signal_handlers, register_cleanup
from chatscript.errors import ConfigError
from chatscript.tools.mcp_client.target import Target

MIN_START_TIMEOUT = 60  # a minimum, since npx and uvx first download the server
_CLOSE_TIMEOUT = 10  # the SDK closes the server's stdin, then terminates and kills it, well within this
_RETRY_STATUSES = (429, 503)  # the request was refused; after another status, a call may have had its effect
_RETRY_DELAYS = (0.5, 1.0, 2.0)
_MAX_RETRY_AFTER = 10

logging.getLogger("mcp").addHandler(logging.NullHandler())  # or a server's stray output prints tracebacks


class McpFailure(Exception):
    """A failed call. Its class name and message are sent to the model, so they are in cache keys."""


class _RetryingClient(httpx2.AsyncClient):
    """An HTTP client that retries a POST after HTTP 429 or 503."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        """Send `request`, and repeat it while the server reports that it is temporarily unavailable."""
        for delay in _RETRY_DELAYS if request.method == "POST" else ():
            response = await super().send(request, **options)
            header = response.headers.get("Retry-After", "")
            retry_after = int(header) if header.isdecimal() else 0
            if response.status_code not in _RETRY_STATUSES or retry_after > _MAX_RETRY_AFTER:
                return response
            await response.aclose()
            await anyio.sleep(max(delay, retry_after))
        return await super().send(request, **options)


class Connection:
    """A session with one server. One task holds it open, as the SDK requires, while others make calls."""

    def __init__(self, target: Target, start_timeout: float) -> None:
        self.tools: list[types.Tool] = []
        self.instructions = ""
        self.is_open = True
        self.closed = threading.Event()
        self._target = target
        self._startup_done = threading.Event()  # set on success and on failure
        self._startup_error = ""
        self._http_status = 0  # of the last HTTP response
        self._scope: anyio.CancelScope | None = None
        self._task = asyncio.run_coroutine_threadsafe(self._hold_open(start_timeout), get_background_loop())

    def wait_until_started(self) -> None:
        while not self._startup_done.wait(0.1):
            raise_if_cancelled()
        if self._startup_error:
            action = "be reached" if self._target.url else "start"
            raise ConfigError(
                f"The MCP server {self._target.label} could not {action}: {self._startup_error}"
            )

    def call_tool(self, name: str, /, **arguments: Any) -> str:
        """Call the server's tool `name`, and return its result as text with credentials masked."""
        try:
            result = run_awaitable(self._client.call_tool(name, arguments), get_background_loop())
        except ConnectionClosedError, SessionNotFoundError:
            self.close()  # and the call is not sent again, since it may have had its effect
            raise McpFailure("the server went away during this call. The next call connects anew.") from None
        except mcp.MCPError as error:
            raise McpFailure(self._target.mask_secrets(str(error))) from None
        blocks = [*map(_render_content, result.content)]
        text, data = "\n".join(blocks), result.structured_content
        if data is not None and not (text and _contains_data(blocks, data)):
            text += ("\n" if text else "") + serialize_result(data)
        text = self._target.mask_secrets(text)
        if result.is_error:
            raise McpFailure(text or "the tool failed, and gave no reason.")
        return text

    def close(self) -> None:
        self.is_open = False
        get_background_loop().call_soon_threadsafe(
            lambda: self._scope.cancel() if self._scope else self._task.cancel()
        )

    async def _hold_open(self, start_timeout: float) -> None:
        # The server's stderr would corrupt the display, so it is shown only if startup fails.
        with tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace") as stderr_file:
            reason = f"it gave no answer within {start_timeout:g} seconds."
            try:
                with anyio.move_on_after(start_timeout) as self._scope:
                    async with AsyncExitStack() as stack:
                        client = await self._create_client(stack, stderr_file)
                        self._client = await stack.enter_async_context(client)
                        self.tools = [tool async for tool in self._list_tools()]
                        self.instructions = self._target.mask_secrets(self._client.instructions or "").strip()
                        self._scope.deadline = math.inf
                        self._startup_done.set()
                        await anyio.sleep_forever()
            except Exception as error:
                reason = self._describe_error(error)
            finally:
                self.is_open = False
                if not self._startup_done.is_set():
                    stderr_file.seek(0)
                    stderr_text = self._target.mask_secrets(stderr_file.read()).strip()[-2000:]
                    self._startup_error = reason + (stderr_text and f"\nIt said:\n{stderr_text}")
                self._startup_done.set()
                self.closed.set()

    async def _create_client(self, stack: AsyncExitStack, stderr_file: TextIO) -> mcp.Client:
        url, command, variables = self._target
        if url:
            http = _RetryingClient(
                headers=variables, timeout=None, event_hooks={"response": [self._record_status]}
            )
            await stack.enter_async_context(http)
            return mcp.Client(streamable_http_client(url, http_client=http, keep_open_on_network_error=True))
        parameters = mcp.StdioServerParameters(
            command=command[0],
            args=list(command[1:]),
            env=dict(variables),
            cwd=get_run().config.working_directory,
        )
        return mcp.Client(stdio_client(parameters, stderr_file))

    async def _record_status(self, response: httpx2.Response) -> None:
        self._http_status = response.status_code  # the SDK's errors omit it

    async def _list_tools(self) -> AsyncIterator[types.Tool]:
        cursor = None
        while True:
            page = await self._client.list_tools(cursor=cursor)
            for tool in page.tools:
                yield tool
            if not (cursor := page.next_cursor):
                return

    def _describe_error(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if self._http_status >= 400:
            return f"it answered HTTP {self._http_status}. Check the URL and headers=."
        if isinstance(error, OSError) and not self._target.url:
            program = os.path.basename(self._target.command[0])
            return f"{program}: {error.strerror}. Check that it is installed and on the PATH."
        if isinstance(error, ConnectionClosedError):
            if self._target.url:
                return "the connection failed. Check the URL, and that the server is running."
            return "it ended without answering. Check its command and env=."
        return self._target.mask_secrets(f"{type(error).__name__}: {error}")


def _contains_data(blocks: list[str], data: object) -> bool:
    """Return whether the text `blocks` of a result already hold its structured content, `data`."""
    if any(_is_serialization(block, data) for block in blocks):
        return True
    if not (isinstance(data, dict) and data.keys() == {"result"}):
        return False
    # The official SDK wraps a value that is not an object, and sends a list as one block for each item.
    value = data["result"]
    if isinstance(value, list) and len(value) == len(blocks):
        return all(map(_is_serialization, blocks, value, strict=True)) or _is_serialization(blocks[0], value)
    return any(_is_serialization(block, value) for block in blocks)


def _is_serialization(text: str, value: object) -> bool:
    try:
        return text == value or bool(json.loads(text) == value)
    except ValueError, RecursionError:
        return False


def _render_content(content: types.ContentBlock) -> str:
    """Return `content` as text for the model, or a placeholder if it is not text."""
    if isinstance(content, types.TextContent):
        return content.text
    if isinstance(content, types.ResourceLink):
        return f"[A link to {content.name}: {content.uri}]"
    if isinstance(content, types.EmbeddedResource):
        resource = content.resource
        if isinstance(resource, types.TextResourceContents):
            return resource.text
        return f"[Not shown: {resource.uri}, {resource.mime_type or 'binary'}]"
    return f"[Not shown: {content.type}, {content.mime_type}]"


_lock = ForkSafeLock()
_connections_by_target: dict[Target, Connection] = {}
_connections: list[Connection] = []
_inherited_connections: list[Connection] = []


def get_connection(target: Target, timeout: float) -> Connection:
    """Return the open connection to `target`, starting the server if it is not running."""
    with _lock:
        connection = _connections_by_target.get(target)
        if not (connection and connection.is_open):
            connection = _connections_by_target[target] = Connection(target, max(timeout, MIN_START_TIMEOUT))
            _connections.append(connection)
            install_signal_handlers()
    connection.wait_until_started()
    return connection


@register_cleanup
def close_all() -> None:
    for connection in _connections:
        connection.close()
    while _connections:
        with suppress(KeyboardInterrupt):  # a second Ctrl-C must not leave a server running
            _connections[-1].closed.wait(_CLOSE_TIMEOUT)
            _connections.pop()


def _reset_after_fork() -> None:
    _inherited_connections.extend(_connections)  # freeing them would close pipes in the parent's event loop
    _connections.clear()
    _connections_by_target.clear()


call_after_fork(_reset_after_fork)
