"""One turn of a conversation: the only loop, whether the caller blocks, streams or awaits.

A turn collects its entries in a `TurnRecord`. Used as a context manager, it adds them to the history when it
succeeds, and leaves the history's messages as they were when it fails.
"""

import threading
from collections.abc import Callable
from copy import copy
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

from chatscript.core import events
from chatscript.core.cancellation import Suspended
from chatscript.core.finish_reason import get_incomplete_reason
from chatscript.core.item_scope import current_item
from chatscript.core.messages import Entry, Json, Take, add_instructions, apply_actual_results
from chatscript.core.run import emit, get_run
from chatscript.core.tally import summarize_turn
from chatscript.core.text import replace_surrogates
from chatscript.errors import ConfigError, ModelError, TooManySteps
from chatscript.replay.operation import Operation
from chatscript.replay.store import get_store
from chatscript.replay.turn_record import TurnRecord

if TYPE_CHECKING:
    from chatscript.core.request import EncodingCache, OnText
    from chatscript.memory.protocol import MemorySession


class Turn:
    """Requests replies and runs their tool calls until the model answers."""

    def __init__(self, record: TurnRecord, encoding_cache: EncodingCache) -> None:
        self.record = record
        self.on_text: OnText | None = None  # set when the script reads the reply as a stream
        self.run_on_caller: Callable[[Callable[[], Any]], Any] | None = None  # set when on a pool thread
        self.samples: list[Turn] = []
        self.is_failure_recorded = False  # a rerun fails in the same way, so the line is complete
        self._encoding_cache = encoding_cache
        self._memory: MemorySession | None = None

    def generate_reply(self) -> str:
        """Add the model's answer to the turn, and return its text."""
        entry = self.run_until_answer()
        self.record.entries.append(entry)
        return replace_surrogates(entry.message.content)

    def add_scripted_reply(self, text: str) -> str:
        """Add the script's own `text` as the answer, and return it."""
        record = self.record
        # A pinned reply replaces the model's take, whose cache key covers what the memories decided.
        self.open_memory(prepare=record.overwrite)
        take = Take(text, source="pinned" if record.overwrite else "scripted").with_id()
        key, keyed_settings = record.compute_reply_key(record.keyed_settings, record.digest)
        if record.transcript and record.mode.may_request:
            record.transcript.takes.import_take(key, take)
        record.results.append((take, False))
        record.entries.append(Entry.from_take("assistant", key, take, keyed_settings))
        return text

    def run_until_answer(self, is_rejected: Callable[[Take], bool] | None = None) -> Entry:
        """Return the first reply that calls no tool, for the caller to add or to reject.

        `is_rejected` identifies recorded answers that `retry_failed` requests again.
        """
        record, max_steps = self.record, self.record.settings.max_steps
        self.open_memory()
        for step in range(max_steps + 1):
            entry = self._resolve_reply(is_rejected)
            if not entry.message.calls:
                return entry
            record.add_step(entry)
            if step < max_steps:
                from chatscript.conversation.toolcalls.dispatch import CallDispatcher

                dispatcher = CallDispatcher(record, entry.message.calls, self.run_on_caller)
                for result in dispatcher.iterate_results():
                    record.add_step(result)
        self.is_failure_recorded = True
        raise TooManySteps(
            f"{record.label}: the model was still calling tools after {max_steps} steps. "
            "Raise max_steps to go on from there: the steps so far replay."
        )

    def open_memory(self, prepare: bool = True) -> None:
        """Start the turn's memories, once. With `prepare`, they decide what is sent."""
        if self.record.settings.memories and not self._memory:
            from chatscript.memory.protocol import MemorySession

            self._memory = MemorySession(self.record)
            if prepare:
                self._memory.prepare()

    def create_sample(self, number: int) -> Turn:
        """Return a turn that continues from the same point, with recordings of its own."""
        sample = copy(self)
        sample.record = self.record.create_sample(number)
        return sample

    def _resolve_reply(self, is_rejected: Callable[[Take], bool] | None) -> Entry:
        """Return the next complete reply, replayed if it can be."""
        record, settings = self.record, self.record.settings
        key, keyed_settings = record.compute_reply_key(record.keyed_settings, record.digest)
        if record.transcript and record.transcript.has_several_edits:
            from chatscript.replay.manual_edits import copy_edit_to_key

            copy_edit_to_key(record, key, keyed_settings, self._describe_memory_choices())
        if self.on_text:
            on_text = self.on_text if settings.streams_incrementally else None
        else:
            on_text = _emit_chunk if _is_displayed() else None

        def is_failure(take: Take) -> bool:
            if take.finish != "stop" and get_incomplete_reason(take, settings.max_output_tokens):
                return True
            return bool(
                is_rejected and get_run().config.get_boolean_option("retry_failed") and is_rejected(take)
            )

        take, replayed = record.resolve(
            Operation(
                record.mode,
                record.transcript,
                key,
                record.get_step_label(),
                execute=lambda operation: self._send_request(operation, on_text),
                explain_miss=lambda: record.explain_miss(keyed_settings),
                policy=record.get_policy(key),
                is_failure=is_failure,
                is_streamed=bool(on_text),
            )
        )
        record.changed_result = None
        entry = Entry.from_take("assistant", key, take, keyed_settings)
        if take.finish != "stop" and (problem := get_incomplete_reason(take, settings.max_output_tokens)):
            record.entries.append(entry)
            self.is_failure_recorded = True
            raise ModelError(f"{record.label}: {problem}", take.text)
        if self.on_text and take.text:
            is_undelivered = replayed if on_text else not take.calls
            if is_undelivered:
                self.on_text(replace_surrogates(take.text))
            if on_text and take.calls:
                self.on_text("\n\n")
        return entry

    def _send_request(self, operation: Operation, on_text: OnText | None) -> Take:
        from chatscript.conversation.toolcalls.toolbox import get_toolbox
        from chatscript.core.request import Request
        from chatscript.providers.generation import generate_reply

        record, memory = self.record, self._memory
        if not record.prior_count:
            raise ConfigError(f"{record.name!r} has no message to answer. Call user(...) before assistant().")
        if record.changed_result:
            _announce_changed_result(*record.changed_result)
        toolbox = get_toolbox(record.settings)
        messages = memory.compose_messages() + record.new_messages if memory else record.list_messages()
        instruction_texts = [record.keyed_settings.get("instructions"), *toolbox.get_instructions()]
        for instructions in filter(None, instruction_texts):
            messages = add_instructions(messages, instructions)
        messages = apply_actual_results(messages) if toolbox.items else messages
        tools = toolbox.build_specs(record.list_messages()) if toolbox.items else []
        schema = record.keyed_settings.get("schema")
        request = Request(record.settings, messages, self._encoding_cache, tools, schema, record.is_retry())
        take = generate_reply(request, on_text, operation)
        return take._replace(context=self._describe_memory_choices()) if memory else take

    def _describe_memory_choices(self) -> Json | None:
        return (self._memory and self._memory.describe_choices()) or None

    def __enter__(self) -> Self:
        record = self.record
        if record.is_history_modified():  # a stream is entered when it is first read
            raise self._create_conflict_error()
        if record.transcript:  # lines are ordered by when their turns start, not by when they end
            record.transcript.add_log(record.history.log)
            if record.settings.toolbox:
                record.transcript.visits.register_conversation(record.history.log, record.transcript.stem)
        if not self.on_text:
            get_run().active_turns.add(self)
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        run, record, history = get_run(), self.record, self.record.history
        run.active_turns.discard(self)
        if isinstance(error, Suspended) and not error.fails_turn:
            return
        entries, has_conflict = record.entries[:], record.is_history_modified()
        if error or has_conflict:
            # What was recorded stays in the transcript, so that a clone fails in the same way.
            entries = [] if has_conflict else [e._replace(aside=e.aside or "failed") for e in entries]
            history.log.is_partial |= not self.is_failure_recorded
        history.extend(entries)
        if record.transcript:
            get_store().record_entries(record.transcript, history.log, entries)
        if error:
            return
        if has_conflict:
            raise self._create_conflict_error()
        history.last_results = record.results
        if self._memory and not self.samples:
            self._memory.remember(entries[-1].message.content)
        if run.listeners:
            self._emit_answers()

    def _emit_answers(self) -> None:
        record = self.record
        last_message = record.prior_messages[record.prior_count - 1] if record.prior_count else None
        prompt = last_message.content if last_message and last_message.role == "user" else ""
        previous = ""
        for entry in islice(reversed(record.history.entries), len(record.entries), None):
            if entry.take and entry.ends_turn:
                previous = entry.take_reference
                break
        for turn in self.samples or (self,):
            reply, reference = summarize_turn(turn.record.results), turn.record.entries[-1].take_reference
            emit(
                events.TurnCompleted(
                    turn.record.label, prompt, reply, bool(self.on_text), reference, previous
                )
            )

    def _create_conflict_error(self) -> ConfigError:
        return ConfigError(
            f"{self.record.name!r} changed while {self.record.label} was under way. "
            "A conversation takes one turn at a time: fork() it for concurrent turns."
        )


def _announce_changed_result(tool_name: str, diff: str) -> None:
    # Outside an item, the reason for the cache miss already shows the diff.
    detail = f": {diff}" if current_item.get() else ""
    text = (
        f"Tool {tool_name!r} gave a new result, which costs a request{detail}. To keep the recorded one, "
        "use tool(fn, replay=True); to ignore a part that varies, tool(fn, normalize=f)."
    )
    emit(events.Notice(text, once=True, topic=f"changed result of {tool_name}"))


def _is_displayed() -> bool:
    """Return whether a terminal displays this thread's replies as they arrive."""
    return get_run().displays_chunks and threading.current_thread() is threading.main_thread()


def _emit_chunk(text: str) -> None:
    emit(events.TextChunk(text))
