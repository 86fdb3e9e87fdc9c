"""Formats data as Python source. Every unprintable character is escaped, so data cannot become code."""

import re

MAX_LINE_WIDTH = 100


def format_literal(value: object, block: bool = False) -> str:
    """Return the JSON `value` as a one-line literal; with `block`, a multi-line string is triple-quoted."""
    if isinstance(value, str):
        return (
            _format_multiline_string(value) if block and "\n" in value.rstrip("\n") else _format_string(value)
        )
    if isinstance(value, dict):
        return (
            "{"
            + ", ".join(f"{format_literal(key)}: {format_literal(item)}" for key, item in value.items())
            + "}"
        )
    if isinstance(value, list):
        return "[" + ", ".join(map(format_literal, value)) + "]"
    return repr(value)


def format_call(start: str, arguments: list[str], end: str = ")") -> str:
    """Return `arguments` between `start` and `end`: on one line if they fit, and otherwise one per line."""
    if len(text_line := start + ", ".join(arguments) + end) <= MAX_LINE_WIDTH or len(arguments) == 1:
        return text_line
    return "\n".join([start, *(f"    {argument}," for argument in arguments), end])


def _format_string(text: str) -> str:
    if '"' in text and "'" not in text:
        return f"'{_escape_string(text)}'"
    return '"' + _escape_string(text).replace('"', '\\"') + '"'


def _format_multiline_string(text: str) -> str:
    body = "\n".join(map(_escape_string, text.split("\n")))
    body = re.sub(r" (?=\n)", r"\\x20", body)  # an editor would trim it, and cause a cache miss
    return '"""\\\n' + re.sub(r'"(?="|\Z)', r'\\"', body) + '"""'


def _escape_string(text: str) -> str:
    return "".join(c if c.isprintable() and c != "\\" else ascii(c)[1:-1] for c in text)
