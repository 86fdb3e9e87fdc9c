"""The steps of one turn so far, from which the cache key of its next step follows."""

from collections.abc import Callable
from copy import copy
from functools import partial
from itertools import takewhile

from chatscript.core.history import History, extend_digest
from chatscript.core.messages import Entry, Json, Message
from chatscript.core.mode import Mode
from chatscript.core.settings import DEFAULT_MODEL, Settings, encode_settings
from chatscript.replay import keys, redo
from chatscript.replay.miss_handlers import resolve_operation
from chatscript.replay.operation import Execute, Operation, Policy, Result
from chatscript.replay.transcript.transcript import Transcript


class TurnRecord:
    """What a turn has recorded or replayed. It is kept apart from `history` until the turn succeeds.

    The turn's loop, its memories and its tool calls all add their operations here.
    """

    def __init__(
        self,
        name: str,
        history: History,
        settings: Settings,
        transcript: Transcript | None,
        mode: Mode,
        overwrite: bool,
    ) -> None:
        self.name = name
        self.history = history
        self.settings = settings
        self.transcript = transcript
        self.overwrite = overwrite
        self.mode = mode
        self.label = f"{name}:{len(history.turn_ends) + 1}"
        self.entries: list[Entry] = []
        self.results: list[Result] = []
        # The history as the turn found it. A list and its length stand in for a copy.
        self.prior_messages, self.prior_count = history.messages, len(history.messages)
        self.new_messages: list[Message] = []  # what the turn has added to that, as it is sent
        self.digest = history.digests[-1]
        self.keyed_settings = settings.keyed_settings
        self.is_sample = False
        self.changed_result: tuple[str, str] | None = None  # a tool's name, and the diff of its new result
        self._is_redone = bool(transcript and redo.is_turn_redone(transcript.stem, history))

    def list_messages(self) -> list[Message]:
        """Return the history and the turn's own messages so far."""
        return self.prior_messages[: self.prior_count] + self.new_messages

    def is_history_modified(self) -> bool:
        """Return whether something else has changed the history since the turn began."""
        messages = self.history.messages
        return messages is not self.prior_messages or len(messages) != self.prior_count

    def add_step(self, entry: Entry) -> None:
        """Add a reply or a tool result that the next request includes."""
        self.entries.append(entry)
        self.new_messages.append(entry.message)
        self.digest = extend_digest(self.digest, entry.message)

    def reject_reply(self, entry: Entry, feedback: str) -> None:
        """Keep a reply out of the history, and tell the model in `feedback` what was wrong with it."""
        self.entries.append(entry._replace(aside="rejected"))
        self.new_messages += [entry.message, Message("user", feedback)]
        self.digest = keys.compute_retry_digest(self.digest, entry.message)

    def is_retry(self) -> bool:
        """Return whether the latest reply was rejected."""
        return bool(self.entries) and self.entries[-1].aside == "rejected"

    def create_sample(self, number: int) -> TurnRecord:
        """Return a record that continues from the same point, under cache keys of its own."""
        sample = copy(self)
        sample.entries, sample.results, sample.new_messages = [], [], []
        sample.label, sample.is_sample = f"{self.label} sample {number}", True
        sample.digest = keys.compute_sample_digest(self.digest, number)
        return sample

    def compute_reply_key(self, keyed_settings: Json, digest: bytes) -> tuple[str, Json]:
        """Return the cache key of a reply to what `digest` covers, and the settings in that key."""
        transcript = self.transcript
        if transcript and not self.mode.may_request:
            from chatscript.replay.offline_model import resolve_offline_key

            compute_key = partial(keys.compute_reply_key, self.name, digest)
            return resolve_offline_key(keyed_settings, compute_key, transcript, self.history)
        is_encoded = keyed_settings is self.settings.keyed_settings
        suffix = self.settings.encoded_settings if is_encoded else encode_settings(keyed_settings)
        key = keys.compute_key(self.name, digest, suffix)
        if (
            transcript
            and keyed_settings.get("model") == DEFAULT_MODEL
            and not transcript.get_current_take(key)
        ):
            from chatscript.replay.default_model import find_default_model_key

            compute_key = partial(keys.compute_reply_key, self.name, digest)
            return find_default_model_key(transcript, keyed_settings, compute_key) or (key, keyed_settings)
        return key, keyed_settings

    def get_policy(self, key: str, may_overwrite: bool = True) -> Policy:
        """Return the policy that `overwrite=True` and `--redo` set for the step with cache key `key`."""
        is_redone = redo.is_step_redone(key) or self._is_redone
        if self.overwrite and may_overwrite:
            return Policy.ALWAYS_EXECUTE
        return Policy.REFRESH if is_redone else Policy.REPLAY

    def create_note_operation(self, key: str, execute: Execute, explain: Callable[[], str]) -> Operation:
        """Return the operation for a memory's note, which `overwrite=True` does not renew."""
        policy = self.get_policy(key, may_overwrite=False)
        return Operation(self.mode, self.transcript, key, self.label, execute, explain, policy)

    def resolve(self, operation: Operation) -> Result:
        """Resolve `operation`, and count its result as part of this turn."""
        result = resolve_operation(operation)
        self.results.append(result)
        return result

    def get_step_label(self, offset: int = 0) -> str:
        """Return the reference of the next step, or of the one `offset` after it, such as "agent:1.8"."""
        if self.is_sample or not (self.entries or self.settings.toolbox):
            return self.label
        number = sum(entry.is_step for entry in (*self.list_failed_entries(), *self.entries)) + offset + 1
        return self.label if number == 1 else f"{self.label}.{number}"

    def list_failed_entries(self) -> list[Entry]:
        """Return the entries since the last reply, which include those of failed attempts at this turn."""
        return list(takewhile(lambda entry: not entry.ends_turn, reversed(self.history.entries)))

    def explain_miss(self, keyed_settings: Json | None = None) -> str:
        """Return why the next reply is not recorded. `keyed_settings` are those in its cache key."""
        from chatscript.replay.miss_explanation import describe_miss

        if self.is_retry():
            return "the last reply did not fit the schema"
        if any(take.calls and not replayed for take, replayed in self.results):
            return "next step"
        if self.changed_result:
            return "the result of tool {!r} changed: {}".format(*self.changed_result)
        if not self.transcript:
            return ""
        if keyed_settings is None:
            _, keyed_settings = self.compute_reply_key(self.keyed_settings, self.digest)
        notes = [e for e in self.entries if e.message.role == "value"] if self.settings.memories else None
        return describe_miss(
            self.transcript, self.history, self.new_messages, keyed_settings, self.is_sample, notes
        )
