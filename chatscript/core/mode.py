"""The four modes of a run. Code asks a mode what it permits, and does not compare it."""

from enum import StrEnum


class Mode(StrEnum):
    """How a run combines recordings and requests."""

    ONLINE = "online"
    OFFLINE = "offline"
    OVERWRITE = "overwrite"
    LIVE = "live"

    def __init__(self, value: str) -> None:
        self.may_read = value != "live"  # recordings replay
        self.may_request = value != "offline"
        self.may_write = self.may_read and self.may_request
        self.refreshes_all = value == "overwrite"  # each recording is requested again, once in the run
