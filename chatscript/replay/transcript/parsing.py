"""Reading a transcript: the inverse of `rendering`, for a file that someone may have edited."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from chatscript.core.messages import Attachment, Call, Entry, Json, Message, Take, Usage
from chatscript.core.settings import MAX_MODEL_NAME_LENGTH, MODEL_AND_SERVER
from chatscript.errors import ConfigError, format_suggestion
from chatscript.replay.paths import MEDIA_FILE_NAME
from chatscript.replay.safe_yaml import InvalidYaml, Mapping, get_field, get_mappings, load_yaml
from chatscript.replay.transcript.lines import Line
from chatscript.replay.transcript.rendering import FORMAT, MAX_COST, USAGE_NAMES

ROLES = ("system", "user", "assistant", "tool", "value")
_FIELDS = {
    *ROLES,
    *("of", "attachments", "aside", "from", "replaced", "settings", "model"),
    *("calls", "finish", "source", "code", "context", "native", "usage", "key"),
}
TAKE_REFERENCE = re.compile(r"([0-9a-f]{32})/([0-9a-f]{12})")


class Edit(NamedTuple):
    """A reply that was edited after chatscript wrote it, and the number of its first text line."""

    entry: Entry
    text_line: int


class Document(NamedTuple):
    """A parsed transcript."""

    name: str
    lines: list[Line]
    edits: list[Edit]


def parse_transcript(data: bytes, path: str) -> Document:
    """Parse the transcript `data`. Raise a `ConfigError` that names `path` if it is invalid."""
    with report_errors(data, path):
        return parse_document(data)


@contextmanager
def report_errors(data: bytes, path: str) -> Iterator[None]:
    """Raise a `ConfigError` that names `path` if `data` has a newer format, or on `InvalidYaml`."""
    for version in map(int, re.findall(rb"(?m)^(?:\xef\xbb\xbf)?format: *(\d{1,9})", data)):
        if version > FORMAT:
            raise ConfigError(f"{path} has format {version}, from a newer chatscript. Upgrade to use it.")
    try:
        yield
    except InvalidYaml as error:
        raise ConfigError(
            f"Cannot read {path}, {error}. Fix it, restore it from git, or delete it "
            "(replies that are in the cache will still replay)."
        ) from None


def parse_document(data: bytes) -> Document:
    """Parse the transcript `data`. Raise `InvalidYaml` if it is invalid."""
    root = load_yaml(data, always_text=ROLES, at_depth=5)
    if not isinstance(root, Mapping) or root.get("format") != FORMAT:
        raise InvalidYaml(1, f"a transcript starts with `format: {FORMAT}`")
    if root.get("end") is not True:
        last_line = data.rstrip().count(b"\n") + 1
        raise InvalidYaml(last_line, "it is cut short: the closing `end: true` is missing")
    _check_field_names(root, {"format", "name", "settings", "lines", "end"})
    document = Document(str(root.get("name", "")), [], [])
    for line in get_mappings(root, "lines"):
        _check_field_names(line, {"typed", "messages"})
        reader = _LineReader(_parse_settings(root), document.edits)
        entries = [reader.parse_entry(item) for item in get_mappings(line, "messages")]
        document.lines.append(Line(entries, get_field(line, "typed", bool, False)))
    return document


def _check_field_names(mapping: Mapping, valid_names: set[str]) -> None:
    for name in sorted(mapping.keys() - valid_names):
        hint = format_suggestion(name[:40], valid_names).strip().lower()
        raise InvalidYaml(mapping.line, f"{name[:40]!r} is not a field here" + (hint and f" ({hint})"))


def _parse_settings(mapping: Mapping) -> Json:
    settings: Mapping = get_field(mapping, "settings", Mapping, Mapping())
    for name in MODEL_AND_SERVER:
        if get_field(settings, name, str) is None:
            settings.pop(name, None)
    _parse_model(settings)
    return settings


def _parse_model(mapping: Mapping) -> str | None:
    model: str | None = get_field(mapping, "model", str)
    if model and len(model) > MAX_MODEL_NAME_LENGTH:
        raise InvalidYaml(mapping.line, f"a model's name has at most {MAX_MODEL_NAME_LENGTH:,} characters")
    return model


def _parse_context(item: Mapping) -> Json | None:
    context: Mapping | None = get_field(item, "context", Mapping)
    if context:
        since, notes = context.get("since", 1), context.get("notes", [])
        if not (isinstance(since, int) and isinstance(notes, list) and all(type(n) is str for n in notes)):
            raise InvalidYaml(item.line, "this reply's context is damaged")
    return context


class _LineReader:
    """Parses one line's entries in order, and appends the manually edited replies to `edits`."""

    def __init__(self, settings: Json, edits: list[Edit]) -> None:
        self.settings = settings
        self.model = settings.get("model")
        self.unanswered_calls: deque[Call] = deque()
        self.edits = edits

    def parse_entry(self, item: Mapping) -> Entry:
        _check_field_names(item, _FIELDS)
        roles = [role for role in ROLES if role in item]
        if len(roles) != 1 or not isinstance(item[roles[0]], str):
            raise InvalidYaml(
                item.line, "a message has one of system, user, assistant or tool, and then text"
            )
        role, content = roles[0], item[roles[0]]
        parse_item = self._parse_recorded_entry if "key" in item else _parse_script_entry
        entry = parse_item(item, role, content)._replace(
            aside=get_field(item, "aside", str, ""),
            origin=get_field(item, "from", str, ""),
            replaced=get_field(item, "replaced", bool, False),
        )
        if entry.take and entry.take_reference != item["key"]:
            self.edits.append(Edit(entry, item.line))
        return entry

    def _parse_recorded_entry(self, item: Mapping, role: str, content: str) -> Entry:
        if not (reference := TAKE_REFERENCE.fullmatch(str(item["key"]))):
            raise InvalidYaml(item.line, "this message's key is damaged")
        if "settings" in item:
            self.settings = _parse_settings(item)
            self.model = self.settings.get("model")
        if "model" in item:
            self.model = _parse_model(item)
        source = get_field(item, "source", str, "model")
        usage = get_field(item, "usage", Mapping, Mapping())
        if abs(cost := get_field(usage, "usd", (int, float), 0)) > MAX_COST:
            raise InvalidYaml(usage.line, f"no reply costs {cost:.0e} dollars")
        take = Take(
            content,
            tuple(
                Call(*(get_field(call, name, str, "") for name in Call._fields))
                for call in get_mappings(item, "calls")
            ),
            get_field(item, "finish", str, "stop"),
            source,
            self.model if source == "model" else None,
            Usage(*(get_field(usage, name, int, 0) for name in USAGE_NAMES)) if "input" in usage else None,
            usage.get("usd"),
            get_field(item, "native", Mapping),
            get_field(item, "code", str),
            _parse_context(item),
        ).with_id()
        if (
            take.id != reference[2]
        ):  # it was edited: the provider's fields and the usage belong to the original text
            take = Take(
                content, take.calls, take.finish, "edited", code=take.code, context=take.context
            ).with_id()

        answers = None
        if role == "tool":
            if not self.unanswered_calls:
                raise InvalidYaml(item.line, "this tool result follows no call")
            answers = self.unanswered_calls.popleft()
        elif role == "assistant":
            self.unanswered_calls = deque(take.calls)
        return Entry.from_take(role, reference[1], take, self.settings if role != "tool" else None, answers)


def _parse_script_entry(item: Mapping, role: str, content: str) -> Entry:
    """Parse a system or user message, which has no take."""
    if role not in ("system", "user"):
        raise InvalidYaml(
            item.line, "this reply has no key; to add a reply, write assistant('...') in the script"
        )
    attachments = []
    for attachment in get_mappings(item, "attachments"):
        file = get_field(attachment, "file", str, "")
        if not MEDIA_FILE_NAME.fullmatch(file):
            raise InvalidYaml(
                attachment.line, "an attachment's file must be one that chatscript put in media/"
            )
        attachments.append(Attachment(str(attachment.get("name", file)), file))
    return Entry(Message(role, content, attachments=tuple(attachments)))
