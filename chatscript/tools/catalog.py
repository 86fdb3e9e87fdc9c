"""The tools that can be asked for by name: those built in, and those saved under `tools/`."""

from contextlib import suppress
from importlib.util import find_spec
from typing import NamedTuple

from chatscript import tools
from chatscript.conversation.toolcalls.tool import Tool, ToolSource, tool
from chatscript.errors import ConfigError, format_suggestion
from chatscript.tools import saved_tools

# The module from the `tools` extra that each tool imports.
_REQUIRED_MODULES = {
    "calculator": "pydantic_monty",
    "mcp": "mcp",
    "page_links": "lxml",
    "read_page": "trafilatura",
    "run_python": "pydantic_monty",
    "web_search": "ddgs",
}


class ToolSummary(NamedTuple):
    """A row of `chatscript tools`."""

    name: str
    summary: str
    needs_confirmation: bool = False
    installed: bool = True
    saved: bool = False


def get_tool(name: str) -> Tool | ToolSource:
    """Return the tool `name`, for `tools=[...]`. A built-in tool takes precedence over a saved one."""
    if name in tools.BUILT_IN:
        built_in = getattr(tools, name)
        return built_in if isinstance(built_in, Tool | ToolSource) else tool(built_in)
    saved_names = saved_tools.list_saved_names()
    if name in saved_names:
        return saved_tools.saved(name)
    hint = format_suggestion(name, [*tools.BUILT_IN, *saved_names]) or " `chatscript tools` lists them."
    raise ConfigError(f"There is no tool {name!r}.{hint}")


def list_tools() -> list[ToolSummary]:
    """Return a summary of every tool, without importing its library or executing its file."""
    summaries = []
    for name in sorted(tools.BUILT_IN):
        built_in = get_tool(name)
        first_tool = built_in if isinstance(built_in, Tool) else built_in.tools(())[0]
        summary = _get_first_line(first_tool.description)
        summaries.append(ToolSummary(name, summary, first_tool.confirm, _is_installed(name)))
    summary = _get_first_line(tools.mcp.__doc__ or "")
    summaries.append(ToolSummary("mcp(...)", summary, installed=_is_installed("mcp")))
    for name in saved_tools.list_saved_names():
        with suppress(ConfigError):  # the tools directory may hold other scripts too
            summary = _get_first_line(saved_tools.saved(name).description)
            summaries.append(ToolSummary(name, summary, saved=True))
    return summaries


def _get_first_line(description: str) -> str:
    return description.partition("\n")[0]


def _is_installed(name: str) -> bool:
    return name not in _REQUIRED_MODULES or find_spec(_REQUIRED_MODULES[name]) is not None
