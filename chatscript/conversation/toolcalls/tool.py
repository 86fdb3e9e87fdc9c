"""`Tool`: a function with the options that decide how it is offered to a model and run."""

import inspect
import re
from collections.abc import Callable, Sequence
from functools import cached_property, partial, update_wrapper
from typing import Any, Protocol, TypedDict, Unpack, overload, runtime_checkable

from chatscript.conversation.toolcalls import signature
from chatscript.core.docstrings import read_docstring
from chatscript.core.messages import Json, Message
from chatscript.errors import ConfigError, reject_unknown_keywords

Function = Callable[..., Any]


class ToolOptions(TypedDict, total=False):
    """The keywords of `tool`."""

    name: str
    description: str
    confirm: bool
    replay: bool
    normalize: Callable[[str], object] | None
    concurrent: bool
    timeout: float | None
    max_chars: int | None


class Tool:
    """A callable wrapper of `fn` with its `options`. `parameters` replaces the schema made from its hints."""

    def __init__(self, fn: Function, options: ToolOptions, parameters: Json | None = None) -> None:
        reject_unknown_keywords(options, ToolOptions.__annotations__, "tool()")
        # A built-in tool can declare a recorded result out of date, given its text.
        self.is_outdated: Callable[[str], bool] | None = fn.is_outdated if isinstance(fn, Tool) else None
        if isinstance(fn, Tool):
            options, parameters = fn.options | options, fn.parameters
            fn = fn.fn
        elif isinstance(fn, partial) and isinstance(fn.func, Tool):  # a partial must keep `confirm`
            options = fn.func.options | options
            fn = partial(fn.func.fn, *fn.args, **fn.keywords)
        if not callable(fn):
            raise ConfigError(f"A tool is a function, or a dict for a hosted tool; not {type(fn).__name__}.")
        inner = fn.func if isinstance(fn, partial) else fn
        update_wrapper(self, inner, updated=())
        self.fn: Function = fn
        self.options: ToolOptions = options
        self.parameters: Json | None = parameters
        self.name: str = options.get("name") or getattr(inner, "__name__", type(inner).__name__)
        self.description = options.get("description") or read_docstring(inner)
        self.confirm = options.get("confirm", False)
        self.replay = options.get("replay", False)
        self.normalize = options.get("normalize")
        is_async = any(map(inspect.iscoroutinefunction, (fn, type(inner).__call__)))
        self.concurrent = options.get("concurrent", is_async)
        self.timeout = options.get("timeout")
        self.max_chars = options.get("max_chars")
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise ConfigError(
                f"A tool cannot be called {self.name!r}. Give it up to 64 letters, digits, _ or -: "
                "tool(fn, name='...')."
            )
        for name in ("confirm", "replay", "concurrent"):
            flag = getattr(self, name)
            if not isinstance(flag, bool):
                raise ConfigError(f"The {name} of tool {self.name!r} must be True or False, not {flag!r}.")
        if self.normalize is not None and not callable(self.normalize):
            raise ConfigError(
                f"The normalize of tool {self.name!r} must be a function of the result's text, "
                f"not {self.normalize!r}."
            )
        for name, value in (("timeout", self.timeout), ("max_chars", self.max_chars)):
            if value is not None and not (isinstance(value, int | float) and value > 0):
                raise ConfigError(f"The {name} of tool {self.name!r} must be more than 0, not {value!r}.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool:
        """Bind the tool to `instance`, so that `@tool` can decorate a method."""
        return self if instance is None else Tool(self.fn.__get__(instance, owner), self.options)

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    @cached_property
    def inputs(self) -> list[inspect.Parameter]:
        """The parameters that the model supplies, with their hints evaluated."""
        return signature.resolve_parameters(self.fn, self.name)

    def identity(self) -> Json:
        """Return the data that represents this tool in a reply's cache key, without importing pydantic."""
        inputs = self.parameters or signature.format_signature(self.inputs)
        return {"name": self.name, "takes": inputs, "description": self.description}


@runtime_checkable
class ToolSource(Protocol):
    """Tools that are expensive to list, or that change. A replay needs only the source's identity."""

    def identity(self) -> Json:
        """Return the data that represents the source in a reply's cache key and in the transcript."""

    def tools(self, history: Sequence[Message]) -> list[Tool]:
        """Return the tools that are available after the messages in `history`."""


@overload
def tool(fn: Function, **options: Unpack[ToolOptions]) -> Tool: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Function], Tool]: ...
def tool(fn: Function | None = None, **options: Unpack[ToolOptions]) -> Tool | Callable[[Function], Tool]:
    """Set options for a function that is used as a tool; also a decorator.

    `confirm` asks before each call. `replay=True` replays a recorded result instead of running the tool.
    `normalize` maps a result's text to what is compared with the recorded one. `concurrent=True` lets the
    calls of one reply run together. `timeout` is in seconds, and `max_chars` bounds the length of a result.
    """
    return partial(Tool, options=options) if fn is None else Tool(fn, options)
