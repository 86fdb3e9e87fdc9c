"""Tools saved as `tools/NAME.py` in the working directory. Reading one executes nothing; loading does."""

import ast
import keyword
import os
import re
import sys
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path
from types import ModuleType

from chatscript.conversation.toolcalls.tool import Tool
from chatscript.core.messages import Json, Message
from chatscript.core.run import get_run
from chatscript.errors import ConfigError, format_suggestion


def get_tools_directory() -> Path:
    return Path(get_run().config.working_directory, "tools")


def is_valid_name(name: object) -> bool:
    """Return whether `name` can name a tool. It must be lower case, since some file systems ignore case."""
    return (
        isinstance(name, str)
        and bool(re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name))
        and not keyword.iskeyword(name)
    )


def get_tool_path(name: str) -> Path:
    return get_tools_directory() / f"{name}.py"


def list_saved_names() -> list[str]:
    paths = get_tools_directory().glob("*.py")
    return sorted(path.stem for path in paths if is_valid_name(path.stem) and path.is_file())


def read_source(name: str) -> str:
    try:
        return get_tool_path(name).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"tools/{name}.py cannot be read: {error}") from None


def parse_description(name: str, source: str) -> str:
    """Return the docstring of the function `name` in `source`. Raise `ValueError` if it is not a tool."""
    try:
        body = ast.parse(source, f"tools/{name}.py").body
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError(f"the source is not valid Python: {error}") from None
    functions = (node for node in body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    definitions = [node for node in functions if node.name == name]
    if len(definitions) != 1:
        raise ValueError(f"the source must define exactly one top-level function called {name}")
    return ast.get_docstring(definitions[0]) or ""


@cache
def load_tool(path: Path, source: str) -> Tool:
    """Execute `source` once per process and return its tool. `path` is not read: only approved text runs."""
    from chatscript.conversation.toolcalls.validation import build_tool_spec

    module = ModuleType(f"saved_tool_{path.stem}")
    module.__file__ = os.fspath(path)
    sys.modules[module.__name__] = module  # dataclasses and hints look their module up
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        tool = Tool(getattr(module, path.stem), {"name": path.stem})
        build_tool_spec(tool)  # hints that have no schema would fail every later request
    except (Exception, SystemExit) as error:
        raise ConfigError(f"tools/{path.name} cannot be loaded: {type(error).__name__}: {error}") from error
    return tool


class SavedTool:
    """The tool source for one saved file, which is executed only when the tool is needed."""

    def __init__(self, name: str, confirm: bool) -> None:
        saved_names = list_saved_names()
        if name not in saved_names:
            hint = format_suggestion(str(name), saved_names)
            raise ConfigError(f"There is no saved tool {name!r} in {get_tools_directory()}.{hint}")
        self.name = name
        self.confirm = confirm
        self._source = read_source(name)
        try:
            self.description = parse_description(name, self._source)
        except ValueError as error:
            raise ConfigError(f"tools/{name}.py is not a tool: {error}.") from None

    def __repr__(self) -> str:
        return f"<saved tool {self.name}>"

    def identity(self) -> Json:
        return {"saved": self.name, "id": sha256(self._source.encode()).hexdigest()[:12]}

    def tools(self, history: Sequence[Message]) -> list[Tool]:
        tool = load_tool(get_tool_path(self.name), self._source)
        return [Tool(tool, {"confirm": True}) if self.confirm else tool]


def saved(name: str, *, confirm: bool = False) -> SavedTool:
    """Return the tool that `create_tool` saved in `tools/NAME.py`. An offline replay does not run it."""
    return SavedTool(name, confirm)
