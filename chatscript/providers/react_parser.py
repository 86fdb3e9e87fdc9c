"""Parsing a ReAct reply, with tolerance for the variations that models write."""

import json
import re
from collections.abc import Sequence
from secrets import token_hex
from typing import NamedTuple

from chatscript.core.messages import Call, Json, Take

# Models often number the labels or make them bold.
_LABEL = re.compile(
    r"^[ \t]*\**(thought|action input|action|observation|final answer)(?: \d+)?\**[ \t]*:(?:\*\*)?[ \t]*",
    re.IGNORECASE | re.MULTILINE,
)
_MAX_NAME_WORDS = 8
_INLINE_INPUT = re.compile(
    r"\s*+(?:\((.*)\)|\[(.*)\]|(\{.*)|,?\s*action input:(.*))", re.IGNORECASE | re.DOTALL
)
_FENCE = re.compile(r"^\s*`+(?:\w*\n)?")


class _Section(NamedTuple):
    """A label of a reply, such as "action", and the text after it."""

    label: str
    content: str  # up to the next label
    start: int  # the index of `content` in the reply


def parse_react_reply(take: Take, specs: Sequence[Json]) -> Take:
    """Return `take` with its first action as a call, or else its answer. Text after an action is dropped."""
    text, take = take.text, take._replace(native={"reasoning": take.reasoning} if take.reasoning else None)
    labels = list(_LABEL.finditer(text))
    boundaries = [label.start() for label in labels] + [len(text)]
    sections = [
        _Section(label[1].lower(), text[label.end() : end].strip(), label.end())
        for label, end in zip(labels, boundaries[1:], strict=True)
    ]
    thought = text[: boundaries[0]].strip()
    for i, section in enumerate(sections):
        action_input = (
            sections[i + 1] if i + 1 < len(sections) and sections[i + 1].label == "action input" else None
        )
        action = section.content.strip("`*[]\"'. ").lower() if section.label == "action" else ""
        if section.label == "thought":
            thought = section.content
        elif section.label == "final answer":
            return take._replace(text=text[section.start :].strip())
        elif action == "final answer" and action_input:
            return take._replace(text=text[action_input.start :].strip())
        elif action not in ("", "none", "n/a", "final answer"):
            is_complete = len(sections) > i + 1 + bool(action_input)  # only dropped text was truncated
            finish = "stop" if is_complete and take.finish == "length" else take.finish
            return take._replace(
                text=thought, calls=(_parse_call(section.content, action_input, text, specs),), finish=finish
            )
    return take._replace(text=thought or text.strip())


def _parse_call(action: str, action_input: _Section | None, text: str, specs: Sequence[Json]) -> Call:
    """Return the call that `action` names, with arguments from `action_input` or from `action` itself."""
    spec, name_end = _find_tool(action, specs)
    if action_input:  # JSON may extend past the section, since a string in it may contain a label
        content, remaining_text = action_input.content, text[action_input.start :]
    else:
        inline = _INLINE_INPUT.fullmatch(action, name_end)
        content = remaining_text = "".join(inline.groups("")).strip() if inline else ""
    arguments = _parse_json_object(remaining_text) or _parse_bare_argument(content, spec["parameters"])
    return Call(spec["name"], arguments, f"call_{token_hex(8)}")


def _find_tool(action: str, specs: Sequence[Json]) -> tuple[Json, int]:
    """Return the spec that `action` names, and the index after the name. "Web Search" names web_search."""
    for word_count in range(_MAX_NAME_WORDS, 0, -1):
        if match := re.match(rf"""[`*\["' ]*+([\w-]++(?: [\w-]++){{{word_count - 1}}})[`*\]"']*""", action):
            name = match[1]
            if candidates := [s for s in specs if _normalize_name(s["name"]) == _normalize_name(name)]:
                return min(candidates, key=lambda spec: spec["name"] != name), match.end()  # exact name first
    return {"name": match[1] if match else action, "parameters": {}}, match.end() if match else 0


def _normalize_name(name: str) -> str:
    return re.sub(r"[ _-]", "", name).lower()


def _parse_json_object(text: str) -> str | None:
    """Return the JSON object at the start of `text`, re-encoded, or None."""
    try:
        value, _ = json.JSONDecoder(strict=False).raw_decode(_FENCE.sub("", text).lstrip())
    except ValueError, RecursionError:
        return None
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else None


def _parse_bare_argument(content: str, schema: Json) -> str:
    """Return JSON arguments for `content`, the bare value of the only parameter of `schema`."""
    fields = schema.get("properties", {})
    names = schema.get("required") or list(fields)
    if not content or not names:
        return "{}"
    unfenced = _FENCE.sub("", content).rstrip("`").strip()
    if len(names) > 1 or unfenced.startswith("{"):
        return content  # the model will be told that these arguments are invalid
    try:
        value = json.loads(unfenced)
    except ValueError, RecursionError:
        value = unfenced
    field = fields.get(names[0])
    if isinstance(field, dict) and field.get("type") == "string" and not isinstance(value, str):
        value = unfenced  # "42" parses as a number, but the parameter is a string
    return json.dumps({names[0]: value}, ensure_ascii=False)
