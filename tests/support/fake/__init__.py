"""A fake OpenAI server on loopback that validates requests and returns scripted replies or failures."""

from .replies import Answer, Failure, Raw
from .request import Request
from .server import FakeServer

__all__ = ["Answer", "Failure", "FakeServer", "Raw", "Request"]
