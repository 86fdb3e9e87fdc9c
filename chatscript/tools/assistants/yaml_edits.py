"""Editing a hand-maintained YAML file.

Loading and dumping would restyle the whole file. This module replaces only the text lines of a changed value,
and keeps the comments among them. The text must already have passed `safe_yaml`.
"""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import yaml

from chatscript.core.messages import Json
from chatscript.replay.transcript import rendering


def find_line_number(source: str, key_path: list[str]) -> int:
    """Return the line number of the deepest key or list item of `key_path` that `source` has."""
    node, line_number = _parse_nodes(source), 1
    for name in key_path:
        pair = next(((key, value) for key, value in _iter_children(node) if key.value == name), None)
        if pair:
            line_number, node = pair[0].start_mark.line + 1, pair[1]
    return line_number


def apply_changes(source: str, old: Json, new: Json) -> str:
    """Return `source`, whose data is `old`, edited to hold `new`. Both map names to mappings."""
    newline = "\r\n" if "\r\n" in source else "\n"
    source = source.replace("\r\n", "\n")
    if source and not source.endswith("\n"):
        source += "\n"
    root = _parse_nodes(source)
    if root and not _is_block(root):
        text_lines = [text_line for name in new for text_line in _render_entry(name, new[name], 0, 0)]
        source = _replace_nodes(source, root, root, text_lines)
    else:
        for name in old | new:
            if old.get(name) != new.get(name):
                source = _edit_entry(source, name, old.get(name), new.get(name))
    return source.replace("\n", newline)


def _edit_entry(source: str, name: str, old: Json | None, new: Json | None) -> str:
    if not old or not new or not _is_block(_index_children(_parse_nodes(source))[name][1]):
        return _set_key(source, _parse_nodes(source), name, new, depth=0)
    for field in new | old:  # additions first, so that the entry is never empty
        if old.get(field) != new.get(field):
            _, entry_node = _index_children(_parse_nodes(source))[name]
            source = _set_key(source, entry_node, field, new.get(field), depth=1)
    return source


def _set_key(source: str, mapping: Any, name: str, value: object, depth: int) -> str:
    """Return `source` with `name` set to `value` in the node `mapping`, or removed if `value` is None."""
    pairs = _index_children(mapping)
    column = mapping.start_mark.column if mapping else 0
    text_lines = [] if value is None else _render_entry(name, value, column, depth)
    if name in pairs:
        return _replace_nodes(source, *pairs[name], text_lines, keep_comments=bool(text_lines or depth))
    if not depth and source and not source.endswith("\n\n"):
        text_lines.insert(0, "")  # a blank line separates it from the last entry and its trailing comments
    end = _find_end_offset(source, mapping) if depth else len(source)
    return source[:end] + "".join(text_line + "\n" for text_line in text_lines) + source[end:]


def _replace_nodes(
    source: str, first: Any, last: Any, text_lines: list[str], keep_comments: bool = True
) -> str:
    start, end = source.rfind("\n", 0, first.start_mark.index) + 1, _find_end_offset(source, last)
    comments = list(_iter_comments(source, start, end)) if keep_comments else []
    if len(comments) == 1 and len(text_lines) == 1 and "\n" not in text_lines[0]:
        text_lines = [f"{text_lines[0]}  {comments[0]}"]
    else:
        text_lines = [" " * first.start_mark.column + comment for comment in comments] + text_lines
    if not text_lines and source[end : end + 1] == "\n" and source[:start][-2:] in ("", "\n\n"):
        end += 1  # avoids two consecutive blank lines
    return source[:start] + "".join(text_line + "\n" for text_line in text_lines) + source[end:]


def _render_entry(name: str, value: object, column: int, depth: int) -> list[str]:
    indent = " " * column
    head = f"{indent}{rendering.format_flow(name)}:"
    if not depth and isinstance(value, dict) and value:
        fields = (_render_entry(field, value[field], column + 2, 1) for field in value)
        return [head, *chain.from_iterable(fields)]
    if isinstance(value, str) and "\n" in value:
        return [f"{head} {rendering.format_text(value, indent + '  ')}"]
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        return [head, *(f"{indent}  - {_render_item(item)}" for item in value)]
    return [f"{head} {rendering.format_flow(value)}"]


def _render_item(item: object) -> str:
    is_pair = isinstance(item, dict) and len(item) == 1
    return rendering.format_flow(item)[1:-1] if is_pair else rendering.format_flow(item)


def _parse_nodes(source: str) -> Any:
    return yaml.compose(source, yaml.SafeLoader)


def _is_block(node: Any) -> bool:
    return isinstance(node, yaml.MappingNode) and not node.flow_style


def _index_children(mapping: Any) -> dict[str, tuple[Any, Any]]:
    return {key.value: (key, value) for key, value in _iter_children(mapping)}


def _iter_children(node: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(node, yaml.MappingNode):
        yield from node.value
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from item.value if isinstance(item, yaml.MappingNode) else [(item, item)]


def _find_end_offset(source: str, node: Any) -> int:
    """Return the offset after the last text line of `node`. A block's end mark includes later comments."""
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return source.index("\n", len(source[: node.end_mark.index].rstrip())) + 1


def _iter_comments(source: str, start: int, end: int) -> Iterator[str]:
    """Yield the comments between the offsets `start` and `end`. A # inside a scalar is not a comment."""
    tokens: Iterator[Any] = yaml.scan(source, yaml.SafeLoader)
    for token in tokens:
        if token.id == "<scalar>" and start <= token.start_mark.index < end:
            yield from re.findall("#.*", source[start : token.start_mark.index])
            start = token.end_mark.index
            if token.style in ("|", ">"):  # a block scalar's header may have a comment
                yield from re.findall("#.*", source[token.start_mark.index : start].partition("\n")[0])
    yield from re.findall("#.*", source[start:end])
