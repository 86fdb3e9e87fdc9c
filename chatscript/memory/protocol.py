"""What a memory is given before each turn, and what it may do.

A memory may leave out old turns and add notes, and nothing else. So the system messages are always sent,
a tool call is never separated from its result, and the cache key covers all that affects a request.
"""

import json
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any, overload

from chatscript.core import tokens
from chatscript.core.finish_reason import get_incomplete_reason
from chatscript.core.history import RESERVED_ASIDES, compute_memory_digest, compute_note_id
from chatscript.core.messages import Entry, Json, Message, Take
from chatscript.core.request import Request
from chatscript.errors import ConfigError, ModelError
from chatscript.memory.message_composition import compose_messages
from chatscript.replay import keys
from chatscript.replay.operation import Operation
from chatscript.replay.turn_record import TurnRecord

_CONDENSE_PROMPT = (
    "Condense the text below to at most {words} words. Keep the names, numbers, facts and decisions{focus}. "
    "Reply with the condensed text only.\n\n<text>\n{text}\n</text>"
)


class Memories:
    """A conversation's memories. Each has `prepare(context)`, and may have `remember(context, reply)`."""

    def __init__(self, items: object) -> None:
        self.items: list[Any] = (
            list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]
        )
        for item in self.items:
            if isinstance(item, type) or not callable(getattr(item, "prepare", None)):
                raise ConfigError(
                    f"memory takes a list such as [Window(messages=20)]; {item!r} is no memory."
                )
        self.items.sort(key=lambda item: hasattr(item, "goes_last"))
        self.identity = [str(getattr(item, "identity", type(item).__name__)) for item in self.items]


def _get_phase(memory: object) -> tuple[bool, bool]:
    """Return the sort key that prepares a memory after those whose `keep_from` it depends on."""
    return hasattr(memory, "goes_last"), hasattr(memory, "covers_dropped_turns")


class _MessagePrefix(Sequence[Message]):
    """A read-only view of the first `length` messages, so that a turn's cost does not grow with history."""

    def __init__(self, messages: list[Message], length: int) -> None:
        self._messages, self._indexes = messages, range(length)

    def __len__(self) -> int:
        return len(self._indexes)

    def __reversed__(self) -> Iterator[Message]:
        return map(self._messages.__getitem__, reversed(self._indexes))

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...
    def __getitem__(self, index: int | slice) -> Message | list[Message]:
        if isinstance(index, slice):
            return [self._messages[i] for i in self._indexes[index]]
        return self._messages[self._indexes[index]]


class Context:
    """A memory's view of a turn. Only `messages`, `question`, `keep_from` and `note` are public."""

    def __init__(self, turn: TurnRecord) -> None:
        self._turn = turn
        prior_messages, prior_count = turn.prior_messages, turn.prior_count
        self.messages: Sequence[Message] = _MessagePrefix(prior_messages, prior_count)
        self.since = 1  # the first turn that is sent
        self.notes: list[Entry] = []  # those that are sent
        self._note_numbers = count()
        self._turn_ends = turn.history.turn_ends
        self._turn_count = len(self._turn_ends)
        # A turn with no user message continues the previous turn, which must then be sent.
        self._current_turn = self._turn_count + any(
            m.role == "user" for m in prior_messages[self.get_turn_start(self._turn_count + 1) : prior_count]
        )

    @property
    def question(self) -> str:
        """The text of the user messages since the last reply."""
        new_messages = self.messages[self.get_turn_start(self._turn_count + 1) :]
        return "\n\n".join(message.content for message in new_messages if message.role == "user")

    def get_turn_start(self, turn: int) -> int:
        """Return the index of the first message of `turn`, which counts from 1."""
        return self._turn_ends[turn - 2] if turn > 1 else 0

    def find_turn_from(self, index: int) -> int:
        """Return the first turn that starts at or after message `index`, or else the current turn."""
        return 1 if index <= 0 else min(bisect_left(self._turn_ends, index) + 2, self._current_turn or 1)

    def keep_from(self, index: int) -> None:
        """Leave out the turns that begin before `messages[index]`."""
        self.since = max(self.since, self.find_turn_from(index + len(self.messages) if index < 0 else index))

    def note(
        self,
        label: str,
        text: str | Callable[[], str],
        version: str | None = None,
        summarize: int | None = None,
    ) -> None:
        """Send `text` along with the user's message, condensed to `summarize` tokens if it is longer.

        A callable `text` is called only if no result is recorded at this point of the conversation, or the
        result has another `version`. With no `version`, any recorded result is used.
        """
        turn = self._turn
        if (
            not label
            or label in RESERVED_ASIDES
            or not isinstance(label, str)
            or not isinstance(version, str | None)
        ):
            raise ConfigError(
                f"note() takes a label such as 'weather' and a version as text, not {label!r}, {version!r}."
            )

        def compute_note(_: Operation) -> Take:
            note_text = text() if callable(text) else text
            if not isinstance(note_text, str):
                raise ConfigError(f"The note {label!r} must be text, not {type(note_text).__name__}.")
            return Take(note_text, source="code", code=version)

        memories, fixed_text = turn.settings.keyed_settings["memory"], None if callable(text) else text
        note_number = next(self._note_numbers)
        key = keys.compute_note_key(turn.name, turn.digest, label, memories, note_number, fixed_text)
        operation = turn.create_note_operation(key, compute_note, turn.explain_miss)
        take, _ = turn.resolve(
            operation._replace(is_quiet=True, is_stale=lambda take: version not in (None, take.code))
        )
        entry = self._append_entry(label, key, take)
        if summarize and tokens.estimate_tokens(take.text) > summarize:
            entry = self.condense_text(f"{label}, condensed", take.text, summarize, self.question)
        if entry.message.content:
            self.notes.append(entry)

    def condense_text(self, label: str, text: str, max_tokens: int, question: str = "") -> Entry:
        """Have the model shorten `text` to `max_tokens`. The cache key covers `text` but not the prompt."""
        turn = self._turn
        settings = turn.settings.copy_model_and_server()

        def request_summary(operation: Operation) -> Take:
            from chatscript.providers.generation import generate_reply

            focus = f" that bear on this question: {json.dumps(question)}" if question else ""
            prompt = _CONDENSE_PROMPT.format(words=max(1, max_tokens * 3 // 5), focus=focus, text=text)
            # `max_tokens` is not the request's token limit, because hidden reasoning would exhaust it.
            take = generate_reply(Request(settings, [Message("user", prompt)], {}), None, operation)
            is_long_enough = take.finish == "length" and tokens.estimate_tokens(take.text) > max_tokens
            finish = "stop" if is_long_enough else take.finish
            summary = tokens.truncate_to_tokens(take.text.strip(), max_tokens)
            return take._replace(
                text=summary, finish="empty" if finish == "stop" and not summary else finish, native=None
            )

        digest = keys.compute_summary_digest(text, max_tokens, question)
        key, _ = turn.compute_reply_key(settings.keyed_settings, digest)
        if not turn.mode.may_request and turn.transcript and not turn.transcript.get_current_take(key):
            from chatscript.replay.aliases import find_note_key

            key = find_note_key(turn.transcript, turn.history.digests[-1], label) or key
        operation = turn.create_note_operation(key, request_summary, lambda: label)
        take, _ = turn.resolve(operation._replace(is_failure=lambda take: take.finish != "stop"))
        incomplete_reason = get_incomplete_reason(take, None)
        entry = self._append_entry("failed" if incomplete_reason else label, key, take)
        if incomplete_reason:
            raise ModelError(f"{turn.label}, {label}: {incomplete_reason}", take.text)
        return entry

    def _append_entry(self, label: str, key: str, take: Take) -> Entry:
        entry = Entry.from_take("value", key, take)._replace(aside=label)
        self._turn.entries.append(entry)
        return entry


def get_turn(context: Context) -> TurnRecord:
    """Return the turn behind `context`, for the built-in memories. A user's memory has no need of it."""
    return context._turn


class MemorySession:
    """The memories of one turn, as the turn's loop drives them."""

    def __init__(self, turn: TurnRecord) -> None:
        self._turn, self._context = turn, Context(turn)
        self._memories: Sequence[Any] = turn.settings.memories.items if turn.settings.memories else []

    def prepare(self) -> None:
        """Have each memory decide what is sent, and extend the turn's digest with those decisions."""
        context, notes_by_index = self._context, dict[int, list[Entry]]()
        for index, memory in sorted(enumerate(self._memories), key=lambda item: _get_phase(item[1])):
            note_count = len(context.notes)
            memory.prepare(context)
            notes_by_index[index] = context.notes[note_count:]
        # The cache key covers the notes in the order of the memories, whatever their phases.
        context.notes = [note for _, notes in sorted(notes_by_index.items()) for note in notes]
        self._turn.digest = compute_memory_digest(self._turn.digest, context.since, context.notes)

    def compose_messages(self) -> list[Message]:
        """Return the part of the history that is sent, with the notes."""
        context, system_indexes = self._context, self._turn.history.system_indexes
        start = context.get_turn_start(context.since)
        earlier = [context.messages[index] for index in system_indexes[: bisect_left(system_indexes, start)]]
        return compose_messages(earlier, context.messages[start:], context.notes)

    def remember(self, reply: str) -> None:
        """Pass the turn's `reply` to each memory that has a `remember` method."""
        for memory in self._memories:
            if hasattr(memory, "remember"):
                memory.remember(self._context, reply)

    def describe_choices(self) -> Json:
        """Return what a reply stores, so that `show --sent` can reconstruct its request."""
        since, notes = self._context.since, [*map(compute_note_id, self._context.notes)]
        return ({"since": since} if since > 1 else {}) | ({"notes": notes} if notes else {})
