"""An HTTP/1.1 server on loopback, with a thread for each connection and immediate shutdown."""

import json
import socket
import socketserver
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

from .replies import Failure
from .request import Request


class Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024

    def __init__(self, fake_server):
        super().__init__(("127.0.0.1", fake_server.port), Handler)
        self.fake_server = fake_server
        self.stopped = threading.Event()
        self._connections = []
        self._thread = threading.Thread(target=self._accept_connections, daemon=True)
        self._thread.start()

    def stop(self):
        if self.stopped.is_set():
            return
        self.stopped.set()
        # A connection wakes the accepting thread at once, where serve_forever() would poll.
        socket.create_connection(self.server_address).close()
        self._thread.join()
        self.server_close()
        for connection in self._connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def process_request(self, request, client_address):
        self._connections.append(request)
        super().process_request(request, client_address)

    def _accept_connections(self):
        while not self.stopped.is_set():
            self.handle_request()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # a client may disconnect at any time
            super().handle()

    def log_message(self, format, *args):
        pass

    def do_POST(self):
        length = int(self.headers.get("content-length", 0))
        content = self.rfile.read(length)
        if len(content) < length:
            raise ConnectionResetError
        headers = {name.lower(): value for name, value in self.headers.items()}
        with self.server.fake_server.track_request(
            Request(self.command, self.path, headers, content)
        ) as reply:
            final_bytes = self._start_reply(reply)
        # Sent once the request is out of flight, so that a client's next one never seems to overlap it.
        self.wfile.write(final_bytes)

    do_GET = do_DELETE = do_POST

    def _start_reply(self, reply):
        """Send `reply` except for its final bytes, and return those."""
        if isinstance(reply, Failure):
            return self._start_body(reply.status, reply.body, reply.headers)
        if reply.events is None:
            return self._start_body(200, reply.body, {})
        self._send_headers(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        frames = [_encode_event(event) for event in reply.events]
        for frame in frames[:-1]:
            self.wfile.write(frame)
            self.server.stopped.wait(reply.pause)
        if reply.drop:
            raise ConnectionResetError
        return b"".join(frames[-1:]) + b"0\r\n\r\n"

    def _start_body(self, status, body, headers):
        content = _encode_body(body)
        self._send_headers(
            status, {"content-type": "application/json", "content-length": len(content), **headers}
        )
        return content

    def _send_headers(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()


def _encode_body(value):
    return value if isinstance(value, bytes) else json.dumps(value).encode()


def _encode_event(event):
    """Encode a server-sent event as one HTTP chunk."""
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    data = name.encode() + b"data: " + _encode_body(event) + b"\n\n"
    return b"%x\r\n%s\r\n" % (len(data), data)
