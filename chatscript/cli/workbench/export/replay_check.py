"""Runs a turn as an exported script would, to check that it replays. Nothing is requested or recorded."""

from typing import NoReturn

from chatscript.conversation.extraction import extract_value
from chatscript.conversation.turn import Turn
from chatscript.core.config import SnapshotConfig
from chatscript.core.history import History
from chatscript.core.messages import Entry
from chatscript.core.mode import Mode
from chatscript.core.run import get_run
from chatscript.core.settings import Settings
from chatscript.errors import ChatscriptError
from chatscript.replay.miss_handlers import MissHandler
from chatscript.replay.operation import Operation, Result
from chatscript.replay.transcript.transcript import Transcript
from chatscript.replay.turn_record import TurnRecord


class _ReplayOnlyHandler(MissHandler):
    """Accepts only a current take that an online run would replay."""

    def resolve(self, operation: Operation) -> Result:
        take = operation.transcript and operation.transcript.takes.get_current_take(operation.key)
        if not take or (operation.is_stale and operation.is_stale(take)):
            _raise_miss()
        return take, True


def _raise_miss() -> NoReturn:
    raise ChatscriptError("The turn would not replay.")


def try_replay_turn(
    transcript: Transcript, history: History, settings: Settings, schema: object
) -> list[Entry]:
    """Return what the next turn would add to `history`; nothing if any of it would be requested or run."""
    run = get_run().derive({MissHandler: _ReplayOnlyHandler()})
    options = run.config.create_snapshot() | {"mode": Mode.ONLINE, "run_tools": False}
    run.config, run.listeners = SnapshotConfig(run.config.working_directory, options), []
    with run.activate():
        detached = transcript.detach(_raise_miss)
        turn = Turn(TurnRecord(transcript.name, history, settings, detached, get_run().mode, False), {})
        try:
            if schema is None:
                turn.generate_reply()
            else:
                extract_value(turn, schema)
        except ChatscriptError:
            return []
    return turn.record.entries
