"""A request for one reply, and the interface of the provider that answers it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from chatscript.core.messages import Json, Message, Take
from chatscript.core.settings import Settings

type OnText = Callable[[str], None]
type EncodingCache = dict[tuple[int, str], tuple[Message, bytes]]


class Request(NamedTuple):
    """Everything that a model is given for one reply, independent of any API's format."""

    settings: Settings
    messages: Sequence[Message]
    encoding_cache: EncodingCache  # the messages as they were last sent, so that each is encoded once
    tools: Sequence[Json] = ()  # {name, description, parameters}, or a hosted tool with its own type
    schema: Json | None = None
    is_retry: bool = False  # the previous reply did not fit `schema`


class Provider(Protocol):
    """The code that implements one API."""

    def generate_reply(self, request: Request, on_text: OnText | None) -> Take:
        """Return the complete reply, or raise `ModelError`. With `on_text`, pass it each chunk of text."""
