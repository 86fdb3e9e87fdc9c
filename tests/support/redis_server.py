"""A real Redis on loopback, with a password, and with CONFIG disabled as on a hosted one."""

import socket
import subprocess
from contextlib import suppress
from urllib.parse import quote

import redis

from support.conversations import wait_until
from support.project import require_program

PASSWORD = "open@sesame/4711"


class RedisServer:
    def __init__(self, directory, *options):
        directory.mkdir()
        self._command = [
            require_program("redis-server"),
            "--dir",
            directory,
            "--bind",
            "127.0.0.1",
            "--save",
            "",
        ]
        self._command += ["--requirepass", PASSWORD, "--rename-command", "CONFIG", "", *options]
        with socket.create_server(("127.0.0.1", 0)) as probe_socket:
            self.port = probe_socket.getsockname()[1]
        self.url = f"redis://:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/0"

    def __enter__(self):
        """Start the server with an empty database."""
        self._process = subprocess.Popen(
            [*self._command, "--port", str(self.port)], stdout=subprocess.DEVNULL
        )
        wait_until(self._is_listening)
        return self

    def _is_listening(self):
        assert self._process.poll() is None, "redis-server did not start"
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False

    def __exit__(self, *exception):
        self.stop()

    def stop(self):
        self._process.kill()
        self._process.wait()

    def keys(self, pattern):
        with redis.Redis.from_url(self.url) as client:
            return client.keys(pattern)
