"""The value types that all packages share: messages, takes, entries and replies."""

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from chatscript.core.text import compute_digest
from chatscript.errors import ConfigError

Json = dict[str, Any]
MAX_DEPTH = 50
ACTUAL_TEXT = "actual_text"  # in `native`: a tool's new result, if it is equal only once normalized


def to_canonical_json(value: object, path: str, depth: int = 0, keep_order: bool = False) -> Any:
    """Return `value` as canonical JSON data, so that equal requests have equal cache keys.

    Dicts are sorted, except for a schema's properties: a model writes its fields in their order.
    `path` names `value` in errors.
    """
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str.__str__(value)  # the text of a str enum, not its name
    if isinstance(value, int | float) and math.isfinite(value):
        return int(value) if value == int(value) else float(value)
    if depth > MAX_DEPTH:
        raise ConfigError(f"{path[:60]}... is nested more than {MAX_DEPTH} deep, or contains itself.")
    if isinstance(value, list | tuple):
        return [to_canonical_json(item, f"{path}[{index}]", depth + 1) for index, item in enumerate(value)]
    if isinstance(value, Mapping) and all(isinstance(key, str | int) for key in value):
        items = {
            str(to_canonical_json(key, path)): to_canonical_json(
                item, f"{path}[{key!r}]", depth + 1, key == "properties"
            )
            for key, item in value.items()
        }
        return items if keep_order else dict(sorted(items.items()))
    description = value if isinstance(value, float) else f"a {type(value).__name__}"
    raise ConfigError(f"{path} is {description}, which is not JSON data. Use text, numbers, lists and dicts.")


def is_nested_deeper(value: object, max_depth: int) -> bool:
    """Return whether the JSON data `value` has more than `max_depth` levels of lists and dicts."""
    level = [value]
    for _ in range(max_depth + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = [
            child for item in containers for child in (item.values() if isinstance(item, dict) else item)
        ]
    return True


class Call(NamedTuple):
    """A model's request to run a tool. `arguments` is JSON text, as the model wrote it."""

    name: str
    arguments: str
    id: str = ""


class Attachment(NamedTuple):
    """A file sent with a message: its original `name`, and the name of its copy under `media/`."""

    name: str
    file: str


class Message(NamedTuple):
    """One message of a history. `role` is "system", "user", "assistant" or "tool"."""

    role: str
    content: str
    calls: tuple[Call, ...] = ()
    answers: Call | None = None  # the call whose result this is
    attachments: tuple[Attachment, ...] = ()
    native: Json | None = None  # data that the provider requires back, such as reasoning items


def apply_actual_results(messages: list[Message]) -> list[Message]:
    """Return `messages` as they are sent: with each tool's actual result in this run."""
    return [
        m._replace(content=m.native[ACTUAL_TEXT]) if m.answers and m.native and ACTUAL_TEXT in m.native else m
        for m in messages
    ]


def add_instructions(messages: list[Message], text: str) -> list[Message]:
    """Return `messages` with `text` added to the opening system message: many templates allow only one."""
    if messages[0].role == "system":
        return [Message("system", f"{messages[0].content}\n\n{text}"), *messages[1:]]
    return [Message("system", text), *messages]


class Usage(NamedTuple):
    """Tokens used. Cached tokens are part of the input, and reasoning tokens part of the output."""

    input_tokens: int
    output_tokens: int
    cached_tokens: int = 0
    reasoning_tokens: int = 0


class Take(NamedTuple):
    """One recorded result for a cache key: a reply, a tool's result or any other value."""

    text: str
    calls: tuple[Call, ...] = ()
    finish: str = "stop"
    source: str = "model"  # or scripted, pinned (scripted with overwrite), edited (by hand), code
    model: str | None = None
    usage: Usage | None = None
    cost: float | None = None
    native: Json | None = None
    code: str | None = None  # the version of the tool or the documents that gave this result
    context: Json | None = None  # what memory decided to send for this reply
    id: str = ""

    def with_id(self) -> Take:
        """Return this take with its `id`: a hash of its content, by which a manual edit is detected."""
        content = [self.text, [call[:2] for call in self.calls], self.finish, self.source, self.code]
        return self._replace(id=compute_digest(json.dumps(content).encode())[:12])

    @property
    def reasoning(self) -> str:
        """The model's readable reasoning. It is stored in `native`, and is no part of the take's id."""
        reasoning = (self.native or {}).get("reasoning")
        return reasoning if isinstance(reasoning, str) else ""

    @property
    def scripted(self) -> bool:
        return self.source in ("scripted", "pinned")

    def to_json(self) -> Json:
        """Return `text` and the fields that differ from their defaults."""
        defaults = self._field_defaults
        return {k: v for k, v in zip(self._fields, self, strict=True) if k == "text" or v != defaults[k]}

    @classmethod
    def from_json(cls, data: Json) -> Take:
        if "calls" in data:
            data["calls"] = tuple(Call(*call) for call in data["calls"])
        if "usage" in data:
            data["usage"] = Usage(*data["usage"])
        return cls(**data)


class Entry(NamedTuple):
    """One message of a transcript. A recorded one has its cache key, its take and its request's settings."""

    message: Message
    key: str = ""
    take: Take | None = None
    settings: Json | None = None
    aside: str = ""  # why it is excluded from the messages: "sample", "failed" and so on
    origin: str = ""  # the conversation that it was forked from
    replaced: bool = False  # another take of its key, in the same transcript, is the current one

    @classmethod
    def from_take(
        cls, role: str, key: str, take: Take, settings: Json | None = None, answers: Call | None = None
    ) -> Entry:
        """Return the entry for `take`. For a tool result, `answers` is the call."""
        native = None if answers else take.native
        return cls(Message(role, take.text, take.calls, answers, (), native), key, take, settings)

    @property
    def take_reference(self) -> str:
        """The "key/id" string that identifies this entry's take, or "" if it has none."""
        return f"{self.key}/{self.take.id}" if self.take else ""

    @property
    def speaker(self) -> str:
        """The name of the assistant that gave this reply, if one was in use."""
        return str((self.settings or {}).get("assistant", "")) if self.message.role == "assistant" else ""

    @property
    def is_edited(self) -> bool:
        """Whether a person wrote this entry's take into the transcript."""
        return self.take is not None and self.take.source == "edited"

    @property
    def is_step(self) -> bool:
        """Whether this is a reply or a tool result, which have step numbers within their turn."""
        return self.take is not None and self.message.role != "value"

    @property
    def ends_turn(self) -> bool:
        return self.message.role == "assistant" and not self.message.calls and not self.aside


class Reply(NamedTuple):
    """The details of a turn. `cost` is what it spent now and `saved` what replay saved, in US dollars.

    `usage` is that of the recording, also on a replay. None stands for unknown.
    """

    text: str
    replayed: bool
    scripted: bool
    usage: Usage | None
    cost: float | None
    saved: float | None
    finish_reason: str
    model: str | None
    reasoning: str = ""
