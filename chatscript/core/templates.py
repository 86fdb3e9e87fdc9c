"""Rendering of template strings (t-strings) that are passed as text."""

from typing import Any


def render_template(value: Any) -> Any:
    """Return the text of the equivalent f-string if `value` is a `Template`, and otherwise `value`."""
    if isinstance(value, str):
        return value
    from string.templatelib import Template, convert

    if not isinstance(value, Template):
        return value
    return "".join(
        part
        if isinstance(part, str)
        else format(convert(render_template(part.value), part.conversion), part.format_spec)
        for part in value
    )
