"""Recordings made outside a conversation, in transcripts under `calls/KIND/`."""

from collections.abc import Callable

from chatscript.core.finish_reason import FAILED_FINISH_REASONS
from chatscript.core.history import EMPTY_DIGEST, History, extend_digest
from chatscript.core.messages import Entry, Json, Message, Take
from chatscript.core.run import get_run
from chatscript.replay.keys import compute_call_key
from chatscript.replay.lookup import is_recorded
from chatscript.replay.miss_handlers import resolve_operation
from chatscript.replay.operation import Execute, Operation, Policy, Result
from chatscript.replay.paths import compute_stem, locate_stem
from chatscript.replay.redo import is_turn_redone
from chatscript.replay.store import get_store


def compute_call_stem(kind: str, name: str) -> str:
    """Return the stem of the transcript `name` under `calls/KIND/`."""
    stem = f"calls/{kind}/{compute_stem(name)}"
    return locate_stem(get_run().config.directory, stem) if "/" in name else stem


class Recording:
    """The recorded result of one call, in the transcript `name`.

    The cache key covers `input_message` and `keyed_settings`. Offline, a model or server that they lack is
    taken from the transcript. Calls that have an input share a transcript, each as a line that no run drops,
    unless `owns_transcript` is set.
    """

    def __init__(
        self,
        kind: str,
        name: str,
        input_message: Message | None = None,
        keyed_settings: Json | None = None,
        label: str = "",
        owns_transcript: bool = False,
    ) -> None:
        self.mode, stem = get_run().mode, compute_call_stem(kind, name)
        self.transcript = get_store().open_transcript(name, stem) if self.mode.may_read else None
        self.label = label or f"{kind}({name!r})"
        self._input_message, self._history = input_message, History()
        self._shares_transcript = bool(input_message) and not owns_transcript
        self._is_redone = is_turn_redone(stem, self._history)
        digest = extend_digest(EMPTY_DIGEST, input_message) if input_message else EMPTY_DIGEST

        def compute_key(candidate: Json) -> str:
            return compute_call_key(name, digest, kind, candidate)

        self.key, self.keyed_settings = compute_key(keyed_settings or {}), keyed_settings
        if keyed_settings is not None and self.transcript and not self.mode.may_request:
            from chatscript.replay.offline_model import resolve_offline_key

            self.key, self.keyed_settings = resolve_offline_key(
                keyed_settings, compute_key, self.transcript, self._history
            )

    def exists(self) -> bool:
        """Return whether the call would replay now."""
        return is_recorded(self._create_operation(lambda _: Take("")))

    def resolve(
        self,
        execute: Execute,
        overwrite: bool = False,
        is_quiet: bool = False,
        is_stale: Callable[[Take], bool] | None = None,
    ) -> Result:
        """Replay the call or record the take of `execute`. The caller announces a miss that `is_quiet`."""
        operation = self._create_operation(execute, overwrite)._replace(is_quiet=is_quiet, is_stale=is_stale)
        result = resolve_operation(operation)
        if transcript := self.transcript:
            entries = [Entry.from_take("value", self.key, result[0], self.keyed_settings)]
            if self._input_message:
                entries.insert(0, Entry(self._input_message))
            if not self._shares_transcript or transcript.has_unsaved_entries(entries):
                self._history.log.is_partial = self._shares_transcript
                self._history.extend(entries)
                get_store().record_entries(transcript, self._history.log, entries)
        return result

    def _create_operation(self, execute: Execute, overwrite: bool = False) -> Operation:
        reason = "new input or settings" if self._input_message else "new value"
        policy = Policy.ALWAYS_EXECUTE if overwrite else Policy.REFRESH if self._is_redone else Policy.REPLAY
        return Operation(
            self.mode,
            self.transcript,
            self.key,
            self.label,
            execute,
            lambda: reason,
            policy,
            is_failure=_is_failure,
        )


def _is_failure(take: Take) -> bool:
    return take.finish in FAILED_FINISH_REASONS
