"""The `site` fixture: web pages, and a SearXNG, on loopback."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, dict(self.headers)))
        page = self.server.pages.get(self.path.partition("?")[0], (404, {}, b""))
        with suppress(OSError):
            if callable(page):
                return page(self.wfile)
            status, headers, body = page
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
        return None

    def log_message(self, *_):
        pass


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages = {}  # each a status, headers and a body, or a function that writes the whole response
        self.requests = []

    def add(self, path, body="", content_type="text/html; charset=utf-8", status=200, **headers):
        headers = {"Content-Type": content_type} | {
            name.replace("_", "-"): value for name, value in headers.items()
        }
        self.pages[path] = (status, headers, body.encode() if isinstance(body, str) else body)
        return self.url + path

    def add_results(self, *results):
        self.add("/search", json.dumps({"results": results}), "application/json")

    @contextmanager
    def serve_in_thread(self):
        with self:
            threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
            try:
                yield self
            finally:
                self.shutdown()


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("CHATSCRIPT_ALLOW_HOSTS", "127.0.0.1")
    with Site().serve_in_thread() as site:
        yield site
