"""The fake server's interface for tests: recorded requests and scripted replies."""

import threading
import traceback
import uuid
from collections import deque
from contextlib import contextmanager

from . import embeddings
from .batches import Batches
from .replies import Answer, Failure, RequestRejected
from .routes import dispatch_request
from .transport import Listener


class FakeServer:
    """A context manager that listens on a loopback `port`, by default a free one."""

    def __init__(self, port=0):
        self.port = port
        self.requests = []  # includes rejected requests, which consume no scripted reply
        self.violations = []  # a message for each rejected request, and each responder that raised
        self.allowed_keys = set()  # keys to accept though the SDK's types lack them
        self.responder = lambda request: f"reply {request.number} to {request.prompt}"
        self.embedder = embeddings.embed_bag_of_words  # from a text to its vector, or to a Failure
        self.files = {}  # by id: (metadata, content)
        self.batches = Batches()
        self.peak_in_flight = 0  # the most requests in flight at once
        self.identity = uuid.uuid4().hex
        self._script = deque()
        self._in_flight = 0
        self._lock = threading.Lock()

    def __enter__(self):
        self._listener = Listener(self)
        self.port = self._listener.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}/v1"
        return self

    def __exit__(self, *exception):
        self.stop()

    def stop(self):
        """Stop listening and close every connection."""
        self._listener.stop()

    def script(self, *replies):
        """Queue replies: each a str, Answer, Failure or Raw, or a function from the request to one."""
        self._script.extend(replies)

    def get_next_reply(self, request):
        with self._lock:
            reply = self._script.popleft() if self._script else self.responder
        if callable(reply):
            reply = reply(request)
        return Answer(reply) if isinstance(reply, str) else reply

    def wait(self, seconds, gate):
        """Sleep for `seconds` and then wait for the event `gate`. Return early if the server stops."""
        stopped = self._listener.stopped
        stopped.wait(seconds)
        while gate and not stopped.is_set() and not gate.wait(0.05):
            pass

    @contextmanager
    def track_request(self, request):
        """Record `request` and yield its reply. It counts as in flight until the block exits."""
        with self._lock:
            self.requests.append(request)
            request.number = len(self.requests)
            self._in_flight += 1
            self.peak_in_flight = max(self.peak_in_flight, self._in_flight)
        try:
            yield self._build_reply(request)
        finally:
            with self._lock:
                self._in_flight -= 1

    def _build_reply(self, request):
        try:
            return dispatch_request(self, request)
        except RequestRejected as rejection:
            failure = rejection.failure
        except Exception:  # a responder raised on a server thread, where pytest cannot see it
            failure = Failure(500, traceback.format_exc(), headers={"x-should-retry": "false"})
        self.violations.append(failure.message)
        return failure
