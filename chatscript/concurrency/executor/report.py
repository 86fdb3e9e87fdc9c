"""What the driver sends with an item, and what one run of the item's function reports back."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple
from zlib import crc32

from chatscript.concurrency.restart import OperationId
from chatscript.core.budget_account import Account, CostEstimate
from chatscript.core.history import HistoryLog
from chatscript.core.item_scope import Order
from chatscript.core.messages import Json, Take
from chatscript.errors import ChatscriptError
from chatscript.replay.operation import Policy
from chatscript.replay.transcript.visits import Labels

# A cache miss, a recording that was not sent, an exhausted grant, something that only the driver has, Ctrl-C.
type SuspensionReason = Literal["miss", "recording", "budget", "driver", "interrupt"]


def compute_tag(name: str) -> bytes:
    """Return four bytes for a transcript's label or a media file. A collision only costs a second task."""
    return crc32(name.encode()).to_bytes(4)


class TranscriptSnapshot(NamedTuple):
    """What a worker needs of one transcript."""

    take_rows: dict[str, Json]  # from `Takes.export_rows`
    refreshed_keys: set[str]
    labels: Labels
    first_visitors: dict[str, object]


class RecordingBundle(NamedTuple):
    """The driver's recordings, as far as the item is known to need them."""

    transcripts: dict[str, TranscriptSnapshot]  # by stem
    media: dict[str, bytes | None]  # None for a file that the driver lacks too
    available_tags: bytes  # of every transcript and media file that the driver has


class Step(NamedTuple):
    """An operation that a worker resolved."""

    operation_id: OperationId
    policy: Policy
    take: Take
    replayed: bool
    previous_take: Take | None  # the take that was current on the worker


class TranscriptUsage(NamedTuple):
    """What an item run added to one transcript."""

    logs: list[tuple[HistoryLog, Order]]
    visits: Labels
    bound_keys: set[str]


@dataclass
class Report:
    """The outcome of one item run."""

    suspension: SuspensionReason | None = None
    detail: str = ""  # the cache key that missed
    result: Any = None
    failed: bool = False
    fatal_error: ChatscriptError | None = None
    has_missed: bool = False
    names: dict[str, str] = field(default_factory=dict)  # of the transcripts that it opened, by stem
    media: set[str] = field(default_factory=set)  # the files that it read
    usage: dict[str, TranscriptUsage] = field(default_factory=dict)  # by stem
    steps: list[Step] = field(default_factory=list)
    reached_redo_targets: set[int] = field(default_factory=set)
    files: dict[str, bytes] = field(default_factory=dict)  # those that it made, by relative path
    spent: list[Take] = field(default_factory=list)
    saved: list[Take] = field(default_factory=list)
    account: Account = field(default_factory=Account)
    blocked_request: CostEstimate | None = None  # the request that the grant did not cover
    rate_delay: float = 0  # seconds until its share of the rate allows another request
    events: list[object] = field(default_factory=list)
