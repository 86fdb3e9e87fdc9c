"""An operation: anything whose result is recorded, such as a reply, a tool call or an embedding."""

from collections.abc import Callable
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

from chatscript.core.messages import Take
from chatscript.core.mode import Mode
from chatscript.replay.transcript.transcript import Transcript

if TYPE_CHECKING:
    from chatscript.core.request import Provider

type Result = tuple[Take, bool]  # the take, and whether it was replayed
type Execute = Callable[[Operation], Take]


class Policy(Enum):
    """What an online run does with a recorded take."""

    REPLAY = auto()
    REFRESH = auto()  # execute once in this run, as for `--redo`
    ALWAYS_EXECUTE = auto()  # as for `overwrite=True`


class Operation(NamedTuple):
    """What to look up, and what to do on a cache miss."""

    mode: Mode  # the run's, read once for a whole turn
    transcript: Transcript | None  # None when nothing is replayed or recorded
    key: str
    label: str  # as the user refers to it, such as "poet:2"
    execute: Execute  # builds the request, if any, only when it is called
    explain_miss: Callable[[], str]
    policy: Policy = Policy.REPLAY
    is_stale: Callable[[Take], bool] | None = None  # whether an online run must replace this take
    is_failure: Callable[[Take], bool] | None = None  # whether `retry_failed` replaces this take
    is_streamed: bool = False  # it is shown as it arrives, so a racing process's take cannot replace it
    is_quiet: bool = False  # a miss is not announced
    provider: Provider | None = None  # set by a miss handler, to receive the operation's request
    resolver: Callable[[Operation, Execute], Result] | None = None  # a tool call's own lookup
    visit_label: str = ""  # of a tool call
