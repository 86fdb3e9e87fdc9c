"""Reading the docstrings that are sent to a model."""

import inspect
import sys
from typing import Any

from chatscript.errors import ConfigError


def read_docstring(target: object) -> str:
    """Return the docstring of `target`, dedented and stripped. This exact text is in cache keys."""
    if sys.flags.optimize >= 2 and _has_stripped_docstring(target):
        raise ConfigError(
            f"The docstring of {getattr(target, '__name__', type(target).__name__)!r} is sent to the model, "
            "but python -OO removes docstrings. Run without -OO or PYTHONOPTIMIZE=2."
        )
    text = inspect.cleandoc(target.__doc__ or "")
    return "\n".join(line.rstrip() for line in text.splitlines()).strip()


def _has_stripped_docstring(target: Any) -> bool:
    """Return whether the source of `thing` has a docstring. Without source, any function may have."""
    import ast

    try:
        source = inspect.getsource(target if hasattr(target, "__name__") else type(target))
        # The `if` makes an indented definition parse.
        nodes = ast.walk(ast.parse(f"if True:\n{source}" if source[0].isspace() else source, optimize=0))
    except OSError, TypeError, SyntaxError:
        return inspect.isfunction(target) and not target.__doc__
    definitions = (n for n in nodes if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef))
    definition = next(definitions, None)
    return bool(definition and ast.get_docstring(definition))
