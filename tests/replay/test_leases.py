"""Processes in one directory share a request through a lease."""

import asyncio
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.conversations import build_chat_script, start_conversation, wait_until
from support.fake import Answer
from support.project import CHATSCRIPT

from chatscript.core.run import get_run
from chatscript.errors import ChatscriptWarning
from chatscript.replay import leases

pytestmark = pytest.mark.slow


@pytest.fixture
def gate():
    return threading.Event()


@pytest.fixture
def holder(in_process_project, server, gate, monkeypatch):
    """Another process, whose request for the prompt "hi" is in flight until `gate` is set."""
    monkeypatch.setattr(leases, "WARNING_DELAY", 0)
    server.script(Answer("from holder", gate=gate))
    in_process_project.write("script.py", build_chat_script("hi"))
    with subprocess.Popen([CHATSCRIPT, "run", "-q", "script.py"], stdout=subprocess.DEVNULL) as process:
        wait_until(lambda: server.requests)
        yield process
        process.kill()


@pytest.mark.parametrize("is_holder_killed", [False, True])
def test_waiter_replays_reply_of_holder_or_replaces_dead_holder(holder, server, gate, is_holder_killed):
    assert start_conversation("other key").assistant() == "reply 2 to other key"
    with pytest.warns(ChatscriptWarning, match="same request") as warnings, ThreadPoolExecutor() as pool:
        future = pool.submit(start_conversation().assistant)
        wait_until(lambda: len(warnings) or future.done())
        holder.kill() if is_holder_killed else gate.set()
    expected = ("reply 3 to hi", 3) if is_holder_killed else ("from holder", 2)
    assert (future.result(), len(server.requests)) == expected


def test_wait_for_lease_is_cancellable(holder, server):
    async def cancel_waiting_turn(warnings):
        task = asyncio.create_task(start_conversation().assistant_async())
        await asyncio.to_thread(wait_until, lambda: len(warnings) or task.done())
        task.cancel()

    with pytest.warns(ChatscriptWarning, match="same request") as warnings:
        asyncio.run(cancel_waiting_turn(warnings))
    wait_until(lambda: not get_run().active_turns)
    assert (holder.poll(), len(server.requests)) == (None, 1)
