"""An MCP server's tools. The server is started, and the SDK imported, only for a request or a call."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypedDict, Unpack

from chatscript.conversation.toolcalls.tool import Tool, ToolOptions
from chatscript.core.extras import require_extra
from chatscript.core.messages import Json, Message
from chatscript.errors import ConfigError, format_suggestion, reject_unknown_keywords
from chatscript.tools.mcp_client.target import Command, parse_target

if TYPE_CHECKING:
    from chatscript.tools.mcp_client.connection import Connection

DEFAULT_TIMEOUT = 60


class McpOptions(TypedDict, total=False):
    """The keyword arguments of `mcp`."""

    name: str
    only: Collection[str]
    confirm: bool | Collection[str]
    replay: bool | Collection[str]
    prefix: str
    env: Mapping[str, str]
    headers: Mapping[str, str]
    timeout: float


class McpServer:
    """The tool source for one MCP server."""

    def __init__(self, server: Command, options: McpOptions) -> None:
        reject_unknown_keywords(options, McpOptions.__annotations__, "mcp()")
        self._target = parse_target(server, options.get("env"), options.get("headers"))
        self._name = options.get("name")
        self._prefix = options.get("prefix", "")
        self._timeout = options.get("timeout", DEFAULT_TIMEOUT)
        only, confirm = options.get("only"), options.get("confirm", ())
        self._only = None if only is None else _check_tool_names(only, "only")
        self._confirm_all = confirm is True
        self._confirm_writes = confirm is not False
        self._confirm = [] if isinstance(confirm, bool) else _check_tool_names(confirm, "confirm")
        replay = options.get("replay", False)
        self._replay_all = replay is True
        self._replay = [] if isinstance(replay, bool) else _check_tool_names(replay, "replay")
        if not isinstance(self._name or "", str) or not isinstance(self._prefix, str):
            raise ConfigError("The name and the prefix of mcp() must be text.")
        if not (isinstance(self._timeout, int | float) and self._timeout > 0):
            raise ConfigError(f"The timeout of mcp() must be more than 0, not {self._timeout!r}.")

    def __repr__(self) -> str:
        return f"<MCP server {self._name or self._target.label}>"

    def identity(self) -> Json:
        server_id = (
            {"mcp": self._name} if self._name else {"mcp": self._target.label, "id": self._target.digest}
        )
        options = {"only": self._only, "prefix": self._prefix or None}
        return server_id | {name: value for name, value in options.items() if value is not None}

    def get_instructions(self) -> str:
        """Return the server's instructions for the system message, or "" if it has none."""
        return self._get_connection().instructions

    def _get_connection(self) -> Connection:
        with require_extra("tools", "mcp()"):
            from chatscript.tools.mcp_client.connection import get_connection

        return get_connection(self._target, self._timeout)

    def tools(self, history: Sequence[Message]) -> list[Tool]:
        connection = self._get_connection()
        server_tools = {tool.name: tool for tool in connection.tools}
        for name in (*(self._only or ()), *self._confirm, *self._replay):
            if name not in server_tools:
                hint = (
                    format_suggestion(name, server_tools) or f" It has: {', '.join(server_tools) or 'none'}."
                )
                raise ConfigError(f"The MCP server {self._target.label} has no tool {name!r}.{hint}")
        tools = []
        for name, offered_name in sanitize_tool_names(server_tools, self._prefix).items():
            if self._only is None or name in self._only:
                annotations = server_tools[name].annotations
                may_write = not (annotations and annotations.read_only_hint)
                options = ToolOptions(
                    name=offered_name,
                    description=server_tools[name].description or server_tools[name].title or name,
                    confirm=self._confirm_all
                    or name in self._confirm
                    or (self._confirm_writes and may_write),
                    replay=self._replay_all or name in self._replay,
                    timeout=self._timeout,
                )
                schema = {"type": "object", "properties": {}} | server_tools[name].input_schema
                tools.append(Tool(partial(connection.call_tool, name), options, schema))
        return tools


def mcp(server: Command, **options: Unpack[McpOptions]) -> McpServer:
    """Return the tools of an MCP server, given as a command or a URL.

    `only` lists the tools to offer, and `prefix` goes before their names. A tool that the server does not
    mark read-only needs confirmation: `confirm` lists more such tools (True for all, False for none).
    `replay` lists the tools whose recorded results are reused online (True for all). Credentials go in `env`
    or `headers`. `name` identifies the server in cache keys and transcripts.
    """
    return McpServer(server, options)


def sanitize_tool_names(names: Iterable[str], prefix: str = "") -> dict[str, str]:
    """Map each of `names` to a distinct name that a model's API accepts. A valid name is unchanged."""
    sanitized = {name: re.sub(r"[^A-Za-z0-9_-]", "_", prefix + name)[:64] or "_" for name in names}
    originals: dict[str, str] = {}
    for name in sorted(sanitized, key=lambda name: (sanitized[name] != prefix + name, name)):
        candidate, number = sanitized[name], 1
        while candidate in originals:
            number += 1
            candidate = f"{sanitized[name][:58]}_{number}"
        originals[candidate] = name
    return {name: candidate for candidate, name in originals.items()}


def _check_tool_names(names: Collection[str], keyword: str) -> list[str]:
    if isinstance(names, str) or not isinstance(names, Collection):
        raise ConfigError(f"In mcp(), {keyword} takes a list of tools' names, such as {keyword}=['search'].")
    return sorted(set(map(str, names)))
