"""The tools of a conversation."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from chatscript.conversation.toolcalls.code_hash import hash_tool_code
from chatscript.conversation.toolcalls.tool import Tool, ToolSource
from chatscript.core.credentials import parse_address
from chatscript.core.messages import Json, Message, to_canonical_json
from chatscript.core.settings import Settings
from chatscript.errors import ConfigError

_SECRET_FIELDS = ("authorization", "authorization_token", "api_key", "headers", "domain_secrets")


class Toolbox:
    """The value of `tools=`: functions, tool sources and hosted tools, with their cache-key identity."""

    def __init__(self, items: object = ()) -> None:
        if not isinstance(items, Iterable) or isinstance(items, str | Mapping):
            raise ConfigError("tools takes a list, such as tools=[get_time].")
        self.items = list(items)
        self.functions: dict[str, Tool] = {}
        self._sources: list[ToolSource] = []
        self._hosted: list[Json] = []
        self.identity: list[Json] = []
        for item in self.items:
            if isinstance(item, Mapping):
                hosted = to_canonical_json(item, "a hosted tool")
                self._hosted.append(hosted)
                if "type" not in hosted:
                    raise ConfigError("A dict among tools is a hosted tool, such as {'type': 'web_search'}.")
                if hosted["type"] in ("function", "custom"):
                    raise ConfigError(
                        f"A tool of type {hosted['type']!r} is only a schema, so a call to it could not be "
                        "run. Pass the Python function instead: tools=[get_weather]."
                    )
                self.identity.append(_remove_credentials(hosted))
            elif not callable(item) and isinstance(item, ToolSource):
                self._sources.append(item)
                self.identity.append(item.identity())
            else:
                tool = _register_tool(self.functions, item if isinstance(item, Tool) else Tool(item, {}))
                self.identity.append(tool.identity())
        # Hash now, while the source on disk still matches the loaded code.
        self.code_hashes = {
            name: hash_tool_code(tool.fn, tool.max_chars) for name, tool in self.functions.items()
        }

    def list_available_tools(self, history: Sequence[Message]) -> dict[str, Tool]:
        """Return the functions, and the sources' tools after `history`, by name. This may start a server."""
        tools = dict(self.functions)
        for source in self._sources:
            for tool in source.tools(history):
                _register_tool(tools, tool)
        return tools

    def build_specs(self, history: Sequence[Message]) -> list[Json]:
        """Return the definitions that are sent to the model after `history`, hosted tools included."""
        from chatscript.conversation.toolcalls.validation import build_tool_spec

        return [*map(build_tool_spec, self.list_available_tools(history).values()), *self._hosted]

    def get_instructions(self) -> list[str]:
        """Return what the tool sources, such as MCP servers, say about using their tools."""
        texts = (source.get_instructions() for source in self._sources if hasattr(source, "get_instructions"))
        return list(filter(None, texts))


def get_toolbox(settings: Settings) -> Toolbox:
    """Return the tools of `settings`. A model may call tools even if it was given none."""
    return settings.toolbox if isinstance(settings.toolbox, Toolbox) else Toolbox()


def _register_tool(tools: dict[str, Tool], tool: Tool) -> Tool:
    if tools.setdefault(tool.name, tool) is not tool:
        raise ConfigError(f"Two tools are called {tool.name!r}. Rename one: tool(fn, name='...').")
    return tool


def _remove_credentials(value: Any) -> Any:
    """Return the hosted tool `value` without credentials, for cache keys and transcripts."""
    if isinstance(value, dict):
        return {name: _remove_credentials(item) for name, item in value.items() if name not in _SECRET_FIELDS}
    if isinstance(value, list):
        return [_remove_credentials(item) for item in value]
    if isinstance(value, str) and value.startswith(("http://", "https://")):
        with suppress(ConfigError):
            return parse_address(value).public_url
    return value
