"""Awaiting a coroutine from blocking code, which async tools require."""

import asyncio
import threading
from collections.abc import Awaitable

from chatscript.core.cancellation import raise_if_cancelled
from chatscript.core.forking import call_after_fork
from chatscript.core.threadpool import Job, caller_loop

_loops: dict[str, asyncio.AbstractEventLoop] = {}
call_after_fork(_loops.clear)


def get_background_loop(purpose: str = "connections") -> asyncio.AbstractEventLoop:
    """Return the permanent event loop for `purpose`, which runs on a daemon thread.

    The user's tools have a separate loop, because they may block it while they wait for a connection of ours.
    """
    if purpose not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(purpose, loop) is loop:
            threading.Thread(target=loop.run_forever, name=f"chatscript-{purpose}", daemon=True).start()
        else:  # another thread was first
            loop.close()
    return _loops[purpose]


def run_awaitable[T](awaitable: Awaitable[T], loop: asyncio.AbstractEventLoop | None = None) -> T:
    """Block until `awaitable` has run on `loop`, and return its result.

    The default is the loop of the async caller that started this job, or else the tools' background loop.
    """

    async def await_result() -> tuple[T] | SystemExit:
        caller_loop.set(False)  # a nested blocking turn blocks this loop, so it must not use it
        try:
            return (await awaitable,)
        except SystemExit as error:  # raising it would stop the loop and deadlock the waiting thread
            return error

    target_loop = loop or caller_loop.get()
    if target_loop is False:
        with Job(lambda: asyncio.run(await_result())) as job:
            outcome = job.wait_for_result()
    else:
        future = asyncio.run_coroutine_threadsafe(await_result(), target_loop or get_background_loop("tools"))
        done = threading.Event()
        future.add_done_callback(lambda _: done.set())
        try:
            while not done.wait(0.1):
                raise_if_cancelled()
            if future.cancelled():  # for example at loop shutdown, which is not a tool failure
                raise asyncio.CancelledError
            outcome = future.result()
        finally:
            future.cancel()
    if isinstance(outcome, SystemExit):
        raise outcome
    return outcome[0]
