"""Downloading a page from a URL that a model chose.

This module opens the socket itself, so that it connects to the address that was checked and can shut it down
on a timeout. No proxy, cookie or `.netrc` is ever used.
"""

import socket
import ssl
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple
from urllib.parse import urljoin

import truststore
from urllib3.connection import HTTPConnection
from urllib3.response import HTTPResponse
from urllib3.util import Url, parse_url
from w3lib.encoding import html_to_unicode

from chatscript.core.cancellation import raise_if_cancelled
from chatscript.tools.addresses import resolve_allowed_addresses
from chatscript.tools.timeout import run_with_timeout

TIMEOUT_SECONDS = 30.0
CONNECT_TIMEOUT = 5.0
MAX_BYTES = 5_000_000  # after decompression
MAX_REDIRECTS = 10
_DEFAULT_PORTS = {"http": 80, "https": 443}
_HEADERS = {
    "User-Agent": "Mozilla/5.0 (compatible; chatscript)",
    "Accept": "text/html, text/*;q=0.9, */*;q=0.5",
    "Accept-Encoding": "gzip",
}


class Page(NamedTuple):
    """A downloaded and decoded response body."""

    url: str  # after redirects
    text: str
    is_html: bool


def download_page(url: str) -> Page:
    """Return the page at `url`. Every host that it redirects to must be public or allowed too."""
    sockets: list[socket.socket] = []

    def shut_down_sockets() -> None:
        for sock in sockets:
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)

    return run_with_timeout(
        TIMEOUT_SECONDS, lambda: _follow_redirects(url.strip(), sockets), shut_down_sockets
    )


def _follow_redirects(url: str, sockets: list[socket.socket]) -> Page:
    for _ in range(MAX_REDIRECTS + 1):
        target = parse_url(url)
        with _open_socket(target) as sock, closing(HTTPConnection(str(target.host))) as connection:
            sockets.append(sock)
            raise_if_cancelled()
            connection.sock = sock
            headers = {"Host": str(target.netloc), **_HEADERS}
            connection.timeout = TIMEOUT_SECONDS + 1
            connection.request("GET", target.request_uri, headers=headers, preload_content=False)
            with closing(connection.getresponse()) as response:
                if not (location := response.get_redirect_location()):
                    return _read_response(url, response)
        # Headers are read as Latin-1, and servers write this one in UTF-8.
        url = urljoin(url, location.encode("latin-1").decode(errors="replace"))
    raise OSError(f"more than {MAX_REDIRECTS} redirects.")


def _open_socket(target: Url) -> socket.socket:
    if target.scheme not in _DEFAULT_PORTS or not target.host:
        raise ValueError("only a URL that starts with http:// or https:// and a host can be read.")
    if target.auth is not None:
        raise ValueError("a URL with a user name or password cannot be read.")
    failure = OSError(f"{target.host} has no address.")
    port = target.port or _DEFAULT_PORTS[target.scheme]
    for family, address in resolve_allowed_addresses(target.host, port):
        raise_if_cancelled()
        with ExitStack() as cleanup_stack:
            try:
                sock = cleanup_stack.enter_context(socket.socket(family))
                sock.settimeout(CONNECT_TIMEOUT)
                sock.connect(address)
            except OSError as error:
                failure = error
                continue
            if target.scheme == "https":
                tls = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
                sock = tls.wrap_socket(sock, server_hostname=target.host.strip("[]").rstrip("."))
            cleanup_stack.pop_all()
            return sock
    raise failure


def _read_response(url: str, response: HTTPResponse) -> Page:
    if not 200 <= response.status < 300:
        raise OSError(f"{url} answered with HTTP {response.status}.")
    header = response.headers.get("Content-Type", "text/html")
    media_type = header.partition(";")[0].strip().lower()
    if not (media_type.startswith("text/") or media_type.endswith(("json", "xml", "javascript", "yaml"))):
        raise ValueError(f"{url} is {media_type}, and only HTML and text can be read.")
    body = response.read(MAX_BYTES + 1)
    if len(body) > MAX_BYTES:
        raise ValueError(f"{url} is larger than {MAX_BYTES:,} bytes.")
    response.read(1)  # raises if the connection closed before Content-Length bytes
    return Page(url, html_to_unicode(header, body, url=url)[1], "html" in media_type)
