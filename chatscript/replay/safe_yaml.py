"""A loader for untrusted YAML.

The tree is built from PyYAML's events. So no tags are executed, no aliases are expanded, nesting is bounded,
each mapping has its line number, and `no` or `12:30` stays a string.
"""

import json
import math
import re
from typing import Any

import yaml

MAX_DEPTH = 100
_LITERAL = re.compile(r"(?i:true|false|null)|-?(?:0|[1-9]\d{0,300})(?:\.\d+)?(?:e[-+]?\d+)?", re.ASCII)
_OUT_OF_RANGE = re.compile(r"\\U(?!000|0010)|%YAML")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_HINTS = {
    r"(?m)^ *\t.*\Z": "indent with spaces, not tabs",
    r"(?m)^```": "take out the code fence",
    r"(?m)(?:^ *|[:-])\xa0": "there is a no-break space, as in pasted text: type a plain one",
}


class InvalidYaml(Exception):
    """A syntax or schema error at the line number `line`."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")
        self.line, self.problem = line, problem


class Mapping(dict[str, Any]):
    """A YAML mapping, with the number of the `line` on which it starts."""

    line = 1


def load_yaml(data: bytes, always_text: tuple[str, ...] = (), at_depth: int = 0) -> Any:
    """Parse the document in `data`. At `at_depth`, the keys in `always_text` hold strings, even `42`."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidYaml(data.count(b"\n", 0, error.start) + 1, "it is not UTF-8 text") from None
    # libyaml is ten times faster, but refuses the escape for half a surrogate pair.
    loader = yaml.SafeLoader if _SURROGATE.search(text) else getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        return _build_tree(yaml.parse(text, loader), always_text, at_depth)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        excerpt = "\n".join(text.split("\n")[max(0, line - 2) : line])  # the cause may be one line earlier
        hint = next((f" ({hint})" for pattern, hint in _HINTS.items() if re.search(pattern, excerpt)), "")
        raise InvalidYaml(line, f"{error.problem}{hint}") from None
    except yaml.reader.ReaderError as error:
        raise InvalidYaml(text.count("\n", 0, error.position) + 1, "it holds a control character") from None
    except OverflowError, ValueError:  # PyYAML's own scanner passes these to chr() and int() unchecked
        match = _OUT_OF_RANGE.search(text)
        line = text.count("\n", 0, match.start() if match else 0) + 1
        raise InvalidYaml(line, "an escape or a directive is out of range") from None


def _build_tree(events: Any, always_text: tuple[str, ...], at_depth: int) -> Any:
    documents: list[Any] = []
    stack: list[Any] = [documents]
    key: str | None = None
    for event in events:
        event_type, parent = type(event), stack[-1]
        if event_type is yaml.ScalarEvent:
            value = event.value
            if key is None and type(parent) is Mapping:
                if value in parent:
                    raise InvalidYaml(event.start_mark.line + 1, f"{value!r} is given twice")
                key = value
                continue
            is_text = event.style or (key in always_text and len(stack) - 1 == at_depth)
            if not is_text and _LITERAL.fullmatch(value):
                value = json.loads(value.lower())
                if value in (math.inf, -math.inf):
                    raise InvalidYaml(event.start_mark.line + 1, "this number is too large")
        elif event_type is yaml.MappingStartEvent:
            value = Mapping()
            value.line = event.start_mark.line + 1
        elif event_type is yaml.SequenceStartEvent:
            value = []
        elif event_type is yaml.AliasEvent:
            raise InvalidYaml(event.start_mark.line + 1, "aliases (*name) are not supported; quote the text")
        else:
            if event_type is yaml.MappingEndEvent or event_type is yaml.SequenceEndEvent:
                stack.pop()
            continue

        if event.anchor or event.tag:
            raise InvalidYaml(event.start_mark.line + 1, "text that starts with & or ! must be in quotes")
        if type(parent) is list:
            parent.append(value)
        elif key is None:
            raise InvalidYaml(event.start_mark.line + 1, "a key must be plain text")
        else:
            parent[key], key = value, None
        if event_type is not yaml.ScalarEvent:
            stack.append(value)
            if len(stack) > MAX_DEPTH:
                raise InvalidYaml(event.start_mark.line + 1, f"it is nested more than {MAX_DEPTH} deep")
        if len(documents) > 1:
            raise InvalidYaml(event.start_mark.line + 1, "a second document starts here")
    return documents[0] if documents else None


def get_field(
    mapping: Mapping, name: str, expected_type: type | tuple[type, ...], default: Any = None
) -> Any:
    """Return the field `name` of `mapping`, or `default`. Raise unless it has the `expected_type`."""
    value = mapping.get(name)
    if value is not None and (
        not isinstance(value, expected_type) or (isinstance(value, bool) and expected_type is not bool)
    ):
        raise InvalidYaml(mapping.line, f"{name!r} has the wrong kind of value")
    return default if value is None else value


def get_mappings(mapping: Mapping, name: str) -> list[Mapping]:
    """Return the optional field `name` of `mapping`, which must be a list of mappings."""
    items: list[Any] = get_field(mapping, name, list, []) if mapping.get(name) != "" else []
    if not all(isinstance(item, Mapping) for item in items):
        raise InvalidYaml(mapping.line, f"each item of {name!r} must be a mapping, like `name: value`")
    return items
