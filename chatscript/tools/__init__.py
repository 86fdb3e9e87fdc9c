"""The built-in tools, each loaded on first use. A tool imports its library only when it runs.

A tool's name, signature and docstring are in the cache key of every reply that it was offered to, so a change
to any of them makes users pay for those replies again.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from chatscript.tools.ask_model_tool import ask_model as ask_model
    from chatscript.tools.files import read_file as read_file
    from chatscript.tools.files import write_file as write_file
    from chatscript.tools.image_tool import image as image
    from chatscript.tools.mcp_client.source import mcp as mcp
    from chatscript.tools.sandbox import calculator as calculator
    from chatscript.tools.sandbox import run_python as run_python
    from chatscript.tools.saved_tools import saved as saved
    from chatscript.tools.shell import run_shell as run_shell
    from chatscript.tools.swap_tools import list_assistants as list_assistants
    from chatscript.tools.swap_tools import swap_assistant as swap_assistant
    from chatscript.tools.tool_creation import create_tool as create_tool
    from chatscript.tools.web import page_links as page_links
    from chatscript.tools.web import read_page as read_page
    from chatscript.tools.web import web_search as web_search

# Each public name, and its module. No module may share a tool's name: importing it would hide the tool.
_MODULES = {
    "ask_model": "ask_model_tool",
    "calculator": "sandbox",
    "create_tool": "tool_creation",
    "list_assistants": "swap_tools",
    "image": "image_tool",
    "mcp": "mcp_client.source",
    "page_links": "web",
    "read_file": "files",
    "read_page": "web",
    "run_python": "sandbox",
    "run_shell": "shell",
    "saved": "saved_tools",
    "swap_assistant": "swap_tools",
    "web_search": "web",
    "write_file": "files",
}
__all__ = list(_MODULES)
BUILT_IN = tuple(name for name in _MODULES if name not in ("mcp", "saved"))  # those two are tool factories

if not TYPE_CHECKING:  # a type checker would accept any undefined attribute

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'chatscript.tools' has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(_MODULES)
