"""Third-party model servers, each running SmolLM2-360M on loopback."""

import http.client
import socket
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager, suppress

import pytest

from chatscript import Conversation
from chatscript.providers.local import serve_model
from chatscript.providers.local.models import resolve_model
from support.api_requests import get_reply
from support.project import REPOSITORY, require_program
from support.tool_calls import get_tool_results

MODEL = "local:360M"
HUB_MODEL = resolve_model(MODEL).repo
CONTEXT_TOKENS = 512  # tokens: small, so that a test can exceed it


def check_tool_loop(streamed=False, **options):
    """Assert that a tool's result reaches the model's answer, both live and on replay."""
    cities = []

    def get_temperature(city: str):
        """The temperature in a city."""
        cities.append(city)
        return "17 degrees"

    for replayed in (False, True):
        bot = Conversation("bot", tools=[get_temperature], temperature=0, max_tokens=60, **options)
        bot.user("What is the temperature in Oslo?")
        assert "17" in get_reply(bot, streamed), str(bot)
        assert bot.last.replayed is replayed
    assert "Oslo" in cities[0]
    # The tool also runs when the model replays.
    assert len(cities) == 2 * get_tool_results(bot).count("17 degrees")


def is_healthy(port):
    with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


@contextmanager
def run_server(*command):
    """Run `command` on a free port, and yield its base URL once it is healthy."""
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    command += ("--host", "127.0.0.1", "--port", str(port))
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            deadline = time.monotonic() + 600  # the first start may download the model
            while not is_healthy(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    pytest.fail(f"The server did not start:\n{log.read()}")
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


@pytest.fixture(scope="module")
def llama_server():
    binary, model = require_program("llama-server"), resolve_model(MODEL)
    if not model.file.exists():
        serve_model(MODEL)
    options = f"-c {CONTEXT_TOKENS} -np 1 -t 1 --cache-ram 0 --offline".split()
    with run_server(binary, "-m", model.file, "--chat-template-file", model.template, *options) as url:
        yield url


@pytest.fixture(scope="module")
def transformers_serve():
    binary = REPOSITORY / ".transformers/bin/transformers"
    options = f"--max-model-len {CONTEXT_TOKENS} --device cpu --dtype float32".split()
    with run_server("env", "OMP_NUM_THREADS=1", binary, "serve", HUB_MODEL, *options) as url:
        yield url
