"""Renders a transcript as YAML.

PyYAML's emitter is not used. It drops block style for a whole reply over one emoji or trailing space, and
would cost a live turn more than the request does. Text is a block scalar where that is lossless, even after
an editor trims trailing spaces. Otherwise it is double-quoted, still with one text line per line of the file.
"""

import re

from chatscript.core.messages import Entry, Json, Take, is_nested_deeper
from chatscript.core.settings import MAX_MODEL_NAME_LENGTH
from chatscript.replay.transcript.drafts import redact_lines
from chatscript.replay.transcript.lines import Line, iter_recorded_entries

FORMAT = 1
USAGE_NAMES = ("input", "output", "cached", "reasoning")
MAX_COST = 1e15  # dollars; a total of larger ones could overflow
_MAX_NATIVE_DEPTH = 90  # with the levels around it, this is within `safe_yaml.MAX_DEPTH`

# Controls, line separators, the byte order mark and surrogates; and what would reorder a diff on screen.
_SPECIAL = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff"
_HAS_SPECIAL = re.compile(f"[{_SPECIAL}]")
_ESCAPED = re.compile(f'[{_SPECIAL}\\t\\n"\\\\]')
_ESCAPES = {"\n": "\\n", "\t": "\\t", "\r": "\\r", '"': '\\"', "\\": "\\\\"}
_PLAIN_SCALAR = re.compile(
    r"(?!(?:y|n|yes|no|on|off|true|false|null)$)[a-z_][\w./-]*", re.ASCII | re.IGNORECASE
)


def render_transcript(name: str, lines: list[Line]) -> bytes:
    """Return the YAML file of the conversation `name`, with the secrets in `lines` redacted."""
    lines = redact_lines(lines)
    settings = next(
        (entry.settings for entry in iter_recorded_entries(lines) if entry.settings is not None), {}
    )
    text_lines = [f"format: {FORMAT}", f"name: {format_flow(name)}"]
    if settings:
        text_lines += _render_settings(settings, "")
    text_lines.append("lines:")
    for line in lines:
        text_lines += ["- typed: true", "  messages:"] if line.from_chat else ["- messages:"]
        state = _LineState(settings)
        for entry in line.entries:
            text_lines += _render_entry(entry, state)
    text_lines.append("end: true\n")
    return "\n".join(text_lines).encode()


class _LineState:
    """The settings and the answering model in effect, which apply until a later reply states others."""

    def __init__(self, settings: Json) -> None:
        self.settings = settings
        self.model = settings.get("model")


def _render_entry(entry: Entry, state: _LineState) -> list[str]:
    message = entry.message
    text_lines = [f"  - {message.role}: {format_text(message.content, '      ')}"]
    fields: Json = {
        "of": message.answers and message.answers.name,
        "attachments": [attachment._asdict() for attachment in message.attachments],
        "aside": entry.aside,
        "from": entry.origin,
        "replaced": entry.replaced,
    }
    text_lines += [f"    {name}: {format_flow(value)}" for name, value in fields.items() if value]
    if entry.take:
        if entry.settings is not None and entry.settings != state.settings:
            text_lines += _render_settings(entry.settings, "    ")
            state.settings, state.model = entry.settings, entry.settings.get("model")
        take = _apply_parser_limits(entry.take)
        if take.source == "model" and take.model != state.model:
            text_lines.append(f"    model: {format_flow(take.model)}")
            state.model = take.model
        text_lines += _render_take(take)
        text_lines.append(f"    key: {entry.take_reference}")
    return text_lines


def _apply_parser_limits(take: Take) -> Take:
    """Return `take` without the metadata from its server that the parser would refuse. Its id is the same."""
    if take.model and len(take.model) > MAX_MODEL_NAME_LENGTH:
        take = take._replace(model=take.model[:MAX_MODEL_NAME_LENGTH])
    if take.cost and not abs(take.cost) <= MAX_COST:
        take = take._replace(cost=None)
    if take.native and is_nested_deeper(take.native, _MAX_NATIVE_DEPTH):
        take = take._replace(native={"reasoning": take.reasoning} if take.reasoning else None)
    return take


def _render_take(take: Take) -> list[str]:
    text_lines = []
    if take.calls:
        text_lines += ["    calls:", *(f"    - {format_flow(call._asdict())}" for call in take.calls)]
    fields: Json = {
        "finish": take.finish != "stop" and take.finish,
        "source": take.source != "model" and take.source,
        "code": take.code,
        "context": take.context,
        "native": take.native,
    }
    text_lines += [f"    {name}: {format_flow(value)}" for name, value in fields.items() if value]
    counts = zip(USAGE_NAMES, take.usage or (), strict=False)
    usage = [f"{name}: {count}" for i, (name, count) in enumerate(counts) if count or i < 2]
    if take.cost is not None:
        usage.append(f"usd: {format_flow(take.cost)}")
    return [*text_lines, f"    usage: {{{', '.join(usage)}}}"] if usage else text_lines


def _render_settings(settings: Json, indent: str) -> list[str]:
    text_lines = [f"{indent}settings:" if settings else f"{indent}settings: {{}}"]
    for name, value in settings.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            text_lines += [
                f"{indent}  {format_flow(name)}:",
                *(f"{indent}  - {format_flow(item)}" for item in value),
            ]
        else:
            text_lines.append(f"{indent}  {format_flow(name)}: {format_flow(value)}")
    return text_lines


def format_text(value: str, indent: str) -> str:
    """Return `value` as a block scalar, or as a double-quoted one if a block would alter it."""
    text_lines = value.removesuffix("\n").split("\n")
    has_trailing_space = any(text_line[-1:].isspace() for text_line in text_lines)
    fits_block = text_lines[-1] and text_lines[0][:1].strip() and not has_trailing_space
    if fits_block and not _HAS_SPECIAL.search(value):
        header = "|" if value.endswith("\n") else "|-"
        return "\n".join([header, *(text_line and indent + text_line for text_line in text_lines)])
    if len(text_lines) == 1:
        return quote_string(value)
    escaped_lines = (quote_string(text_line)[1:-1] for text_line in value.split("\n"))
    # YAML strips a continuation line's leading space unless it is escaped.
    body = f"\\n\\\n{indent}".join(f"\\{part}" if part.startswith(" ") else part for part in escaped_lines)
    return f'"\\\n{indent}{body}"'


def quote_string(value: str) -> str:
    return '"' + _ESCAPED.sub(lambda match: _ESCAPES.get(match[0]) or f"\\u{ord(match[0]):04x}", value) + '"'


def format_flow(value: object) -> str:
    """Return the JSON data `value` in YAML's flow style, on one text line."""
    if isinstance(value, str):
        if _PLAIN_SCALAR.fullmatch(value):
            return value
        if '"' in value and value.isprintable():
            return "'" + value.replace("'", "''") + "'"
        return quote_string(value)
    if isinstance(value, dict):
        # YAML allows a key over 1,024 characters only after a question mark.
        pairs = (
            f"{'? ' if len(key) > 150 else ''}{format_flow(key)}: {format_flow(item)}"
            for key, item in value.items()
        )
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(format_flow, value)) + "]"
    if isinstance(value, float):
        return re.sub(r"^(-?\d+)e", r"\1.0e", repr(value))  # YAML 1.1 takes 1e-05 for text
    return "null" if value is None else str(value).lower()
