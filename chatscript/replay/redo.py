"""`--redo`: the turns and steps that this run requests again, once."""

from collections.abc import Callable

from chatscript.core.config import RedoTarget
from chatscript.core.history import History
from chatscript.core.run import get_run


class RedoProgress:
    """A component of the run: the indexes of the redo targets that it has reached."""

    def __init__(self) -> None:
        self.reached: set[int] = set()


def is_turn_redone(stem: str, history: History) -> bool:
    """Return whether `--redo` names the next turn of `history`, in the transcript `stem`."""

    def is_match(target: RedoTarget) -> bool:
        if target.stem != stem or target.step_key:
            return False
        if target.history_digests:
            return history.digests[-1].hex() in target.history_digests
        return target.turn in (None, len(history.turn_ends) + 1)

    return _reach_targets(is_match)


def is_step_redone(key: str) -> bool:
    """Return whether `--redo` names the step with cache key `key`."""
    return _reach_targets(lambda target: target.step_key == key)


def _reach_targets(is_match: Callable[[RedoTarget], bool]) -> bool:
    """Mark the targets that match as reached, and return whether there are any."""
    run = get_run()
    if not run.config.redo_targets or not run.mode.may_write:
        return False
    indexes = [index for index, target in enumerate(run.config.redo_targets) if is_match(target)]
    run.get_component(RedoProgress).reached.update(indexes)
    return bool(indexes)
