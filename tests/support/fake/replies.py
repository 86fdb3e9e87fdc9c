"""The replies that a test can script."""

import json
import threading
from dataclasses import dataclass, field


@dataclass
class Answer:
    """A model's reply, sent in the format that the request asked for."""

    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments); arguments given as a str are sent as is
    finish: str = "stop"  # or "length", "content_filter", "refusal"
    usage: tuple | None = (10, 5)  # input and output tokens; None reports none
    details: dict = field(default_factory=dict)  # of the input tokens, such as cached_tokens
    reasoning: bool = False  # on Responses, add a reasoning item and the message's phase
    reasoning_text: str = ""  # sent as reasoning_content on Chat, and as a summary on Responses
    delay: float = 0  # seconds before answering
    gate: threading.Event | None = None  # waited for before answering
    cut: bool = False  # a stream closes cleanly with no finish; a plain body is half of its JSON
    drop: bool = False  # a stream's connection breaks before its last event
    error: str | None = None  # sent under HTTP 200: as the body, or in a stream after the text
    pause: float = 0  # seconds between a stream's events

    def __post_init__(self):
        if self.finish not in ("stop", "length", "content_filter", "refusal"):
            raise ValueError(f"unknown finish {self.finish!r}")

    def encode_calls(self, request):
        """Yield the ID, name and JSON arguments of each tool call."""
        for index, (name, arguments) in enumerate(self.calls):
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            yield f"call_{request.number}_{index}", name, text


@dataclass
class Failure:
    """An HTTP error in OpenAI's envelope."""

    status: int
    message: str
    code: str | None = None
    type: str | None = None
    param: str | None = None
    headers: dict = field(default_factory=dict)

    @property
    def body(self):
        kind = self.type or ("server_error" if self.status >= 500 else "invalid_request_error")
        return {"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}}


@dataclass
class Raw:
    """A body, or a stream's events, sent as is with HTTP 200. Bytes are not encoded as JSON."""

    body: dict | bytes | None = None
    events: list | None = None
    pause: float = 0
    drop: bool = False  # the connection breaks before the last event


class RequestRejected(Exception):
    """The request violates a rule of the API."""

    def __init__(self, message, param=None, code=None, status=400):
        super().__init__(message)
        self.failure = Failure(status, message, code=code, param=param)


def split_into_deltas(text):
    """Split `text` into at most four chunks."""
    size = -(-len(text) // 4) or 1
    return [text[start : start + size] for start in range(0, len(text), size)]
