"""Converts the references given to `--redo` into the run's redo targets."""

from chatscript.cli.workbench.references import Reference, resolve_reference
from chatscript.core.config import RedoTarget
from chatscript.core.configuration import publish_options
from chatscript.core.history import EMPTY_DIGEST, extend_digest
from chatscript.core.run import get_run
from chatscript.errors import ConfigError
from chatscript.replay.redo import RedoProgress


class Redo:
    """Validates one reference and adds it to the run's redo targets."""

    def __init__(self, text: str) -> None:
        if not (mode := get_run().mode).may_write:
            raise ConfigError(f"--redo asks again and records the answer, so it cannot go with {mode} mode.")
        self.reference = reference = resolve_reference(text)
        reference.check_changeable()
        self._version = reference.transcript.file.index.version_count
        key = reference.get_step().key if reference.step else ""
        digests = [digest.hex() for digest in _compute_history_digests(reference)] if reference.line else []
        targets = get_run().config.redo_targets
        self._target_index = len(targets)
        targets.append(RedoTarget(reference.transcript.stem, reference.turn, digests, key))
        publish_options()

    @property
    def is_reached(self) -> bool:
        """Whether the run has reached the reference."""
        transcript = self.reference.transcript
        is_reached = self._target_index in get_run().get_component(RedoProgress).reached
        if is_reached or transcript.logs:
            return is_reached
        # A child process may have reached it. The only evidence of that is a new version.
        return transcript.file.read_version_count() != self._version


def _compute_history_digests(reference: Reference) -> list[bytes]:
    """Return the digest of the history before each step of `reference`, since a run has no line numbers."""
    (line,) = reference.lines.values()
    digest, digests = EMPTY_DIGEST, []
    for turn, entry in line.enumerate_by_turn():
        if entry.take and reference.turn in (None, turn):
            digests.append(digest)
        if not entry.aside:
            digest = extend_digest(digest, entry.message)
    return digests
