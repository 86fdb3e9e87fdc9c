"""A request that the fake server received."""

import json
from dataclasses import dataclass, field
from functools import cached_property

from . import parts
from .replies import RequestRejected


@dataclass
class Request:
    method: str
    path: str
    headers: dict  # with lower-case keys
    content: bytes
    number: int = 0  # counting from 1
    api: str | None = None  # "chat" or "responses"
    messages: list = field(default_factory=list)  # (role, text); a tool's result has the role "tool"

    @cached_property
    def body(self):
        try:
            return json.loads(self.content.decode())
        except ValueError as error:
            raise RequestRejected(f"We could not parse the JSON body of your request: {error}") from error

    @property
    def prompt(self):
        """The text of the last user message."""
        return next((text for role, text in reversed(self.messages) if role == "user"), "")

    @property
    def media(self):
        """The media type and bytes of each image, PDF and audio clip."""
        return [*parts.iterate_media(self.body.get("messages") or self.body["input"], None)]

    @property
    def format(self):
        """The requested JSON schema, with its name and `strict` flag."""
        chat_format = self.body.get("response_format", {}).get("json_schema")
        return chat_format or self.body.get("text", {}).get("format")


def extract_text(content):
    """Return the text of `content`, which is a string or a list of parts."""
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or part.get("refusal", "") for part in content)
