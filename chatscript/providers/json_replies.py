"""Reducing a new reply to the JSON that a schema asked for.

This precedes recording. If `Schema.parse` accepted these forms instead, an attempt recorded as rejected
would join the history on replay, and change the cache key of every later turn.
"""

import json
import re
from contextlib import suppress

from chatscript.core.messages import Json, Take
from chatscript.core.schemas import decode_model_json, resolve_reference, strip_code_fence

_BRACKET = re.compile(r"[{\[]")


def normalize_json_reply(take: Take, schema: Json | None) -> Take:
    """Return `take` with only its JSON value, if that is within prose or is an unquoted enum member."""
    if not schema or take.calls or take.finish != "stop":
        return take
    with suppress(ValueError):
        decode_model_json(strip_code_fence(take.text))
        return take
    return take._replace(text=_quote_enum_member(take.text, schema) or _find_json(take.text) or take.text)


def _quote_enum_member(text: str, schema: Json) -> str | None:
    properties = schema.get("properties", {})
    if properties.keys() != {"value"}:
        return None
    members = _get_string_members(properties["value"], schema)
    stripped = strip_code_fence(text).strip()
    word = stripped.strip("*`'\".! ").casefold()
    matches = [stripped] if stripped in members else [m for m in members if m.casefold() == word]
    return json.dumps({"value": matches[0]}, ensure_ascii=False) if len(matches) == 1 else None


def _get_string_members(field_schema: object, root: Json) -> list[str]:
    options = [
        resolve_reference(option, root)
        for option in resolve_reference(field_schema, root).get("anyOf", [field_schema])
    ]
    members = (member for option in options for member in option.get("enum", [option.get("const")]))
    return [member for member in members if isinstance(member, str)]


def _find_json(text: str) -> str | None:
    """Return the only object or array in `text`. With several, the intended one is unknown."""
    if not (bracket := _BRACKET.search(text)):
        return None
    start = bracket.start()
    if bracket[0] == "[" and text[:start].rstrip(" *`")[-1:] not in ("", ":", "\n"):
        return None  # a citation such as [1]
    with suppress(ValueError, RecursionError):
        _, end = json.JSONDecoder().raw_decode(text, start)
        if not re.search(r"[{}\[\]]", text[end:]):
            return text[start:end]
    return None
