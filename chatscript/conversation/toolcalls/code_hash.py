"""A hash of the code of a tool or of `once`'s function, which detects that a recorded result is stale.

It covers the function, and the functions and methods of its module that it uses. It is taken from the
syntax tree, so comments, layout, docstrings and the version of Python do not count.
"""

import ast
import inspect
import linecache
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import Any

from chatscript.conversation.toolcalls.signature import is_safe_to_record
from chatscript.core.text import compute_digest

_IGNORED_AST_FIELDS = {"ctx", "kind", "type_comment", "returns", "annotation", "is_lazy"}
_STANDARD_LIBRARY = os.path.dirname(ast.__file__) + os.sep


def hash_tool_code(fn: Callable[..., Any], max_chars: int | None) -> str:
    """Return a hash of the code of the tool `fn`, and of `max_chars`, which also affects its result."""
    return _hash_code(fn, max_chars, lambda function: True)


def hash_user_code(fn: Callable[..., Any]) -> str:
    """Return a hash of `fn` in which the standard library, which varies with Python, counts by name only."""
    target = fn.func if isinstance(fn, partial) else fn
    function = _unwrap_function(target)
    has_user_code = function and _is_user_code(function)
    name = None if has_user_code else getattr(target, "__qualname__", type(target).__qualname__)
    return _hash_code(fn, name, _is_user_code)


def _is_user_code(function: FunctionType) -> bool:
    has_standard_name = function.__module__.partition(".")[0] in sys.stdlib_module_names
    return not (
        has_standard_name and function.__code__.co_filename.startswith((_STANDARD_LIBRARY, "<frozen"))
    )


def _hash_code(fn: Callable[..., Any], salt: object, is_included: Callable[[FunctionType], bool]) -> str:
    parts = [salt]
    if isinstance(fn, partial):
        parts += [value for value in (*fn.args, *fn.keywords.values()) if is_safe_to_record(value)]
        fn = fn.func
    owner = type(getattr(fn, "__self__", fn))
    pending, visited = [_unwrap_function(fn)], set()
    while pending:
        function = pending.pop()
        # Built-in tools are excluded, so that an upgrade does not invalidate their results.
        if function and function not in visited and not function.__module__.startswith("chatscript."):
            visited.add(function)
            if is_included(function):
                parts.append(_serialize_code(function.__code__, function.__code__.co_filename))
                pending += _find_helpers(function, owner)
    return compute_digest(ascii(parts).encode())[:12]


def _unwrap_function(target: Any) -> FunctionType | None:
    """Return the Python function behind `target`: a method, a decorated function or a callable object."""
    target = inspect.unwrap(getattr(target, "__func__", target))
    if not isinstance(target, FunctionType):
        target = type(target).__call__
    return target if isinstance(target, FunctionType) and target.__module__ else None


def _find_helpers(function: FunctionType, owner: type) -> Iterator[FunctionType | None]:
    """Yield the functions of its own module that `function` uses: globals, `owner`'s methods and closures."""
    names = sorted({name for code in _walk_code(function.__code__) for name in code.co_names})
    referenced = [function.__globals__.get(name) for name in names]
    referenced += [getattr(owner, name, None) for name in names]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            referenced.append(cell.cell_contents)
    for value in referenced:
        if callable(value) and getattr(value, "__module__", None) == function.__module__:
            yield _unwrap_function(value)


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


@lru_cache(maxsize=1024)
def _serialize_code(code: CodeType, filename: str) -> object:
    """Return the syntax tree of `code` as plain data, or its bytecode if there is no source."""
    linecache.checkcache(filename)
    nodes = _index_definitions("".join(linecache.getlines(filename))).get((code.co_name, code.co_firstlineno))
    if nodes:
        return [_serialize_node(node) for node in nodes]
    # There is no source, as with `python -c`.
    return [
        (item.co_code, item.co_names, [c for c in item.co_consts if not isinstance(c, CodeType | frozenset)])
        for item in _walk_code(code)
    ]


@lru_cache(maxsize=32)
def _index_definitions(source: str) -> dict[tuple[str, int], list[ast.AST]]:
    """Return the functions in `source` by name and first line, without docstrings or `@tool` decorators."""
    definitions: dict[tuple[str, int], list[ast.AST]] = {}
    try:
        nodes = ast.walk(ast.parse(source, optimize=0))
    except SyntaxError, ValueError:
        return definitions
    for node in nodes:
        if isinstance(node, ast.Lambda):
            definitions.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            definitions[node.name, min(part.lineno for part in (node, *node.decorator_list))] = [node]
            node.body = node.body[ast.get_docstring(node, clean=False) is not None :]
            node.decorator_list = [d for d in node.decorator_list if not _is_tool_decorator(d)]
    return definitions


def _is_tool_decorator(node: ast.expr) -> bool:
    node = node.func if isinstance(node, ast.Call) else node
    return getattr(node, "id", getattr(node, "attr", "")) == "tool"


def _serialize_node(node: object) -> object:
    """Return `node` as plain data, without the empty fields that each version of Python adds."""
    if isinstance(node, list):
        return [_serialize_node(item) for item in node]
    if isinstance(node, ast.JoinedStr):
        return [_serialize_node(part) for part in node.values if getattr(part, "value", None) != ""]
    if isinstance(node, ast.AST):
        fields = ((name, value) for name, value in ast.iter_fields(node) if name not in _IGNORED_AST_FIELDS)
        return type(node).__name__, [
            (name, _serialize_node(value)) for name, value in fields if value not in (None, [])
        ]
    return node
