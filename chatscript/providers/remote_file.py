"""The result type of the Files API. It is separate so that importing it does not import an SDK."""

from typing import NamedTuple


class File(NamedTuple):
    """A file that is stored on a server."""

    id: str
    name: str
    size: int  # in bytes
    purpose: str
    created_at: int  # Unix time
