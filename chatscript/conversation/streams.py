"""Streaming a turn. It runs on a pool thread, and the reader takes its chunks from a queue."""

from collections.abc import AsyncIterator, Callable, Iterator
from queue import SimpleQueue
from typing import Any

from chatscript.conversation.turn import Turn
from chatscript.core.cancellation import raise_if_cancelled
from chatscript.core.threadpool import Job, make_threadsafe_callback


def stream_chunks(turn: Turn) -> Iterator[str]:
    """Yield the reply in chunks. Tools run on the reader's thread, which may own their connections."""
    queue: SimpleQueue[str | Job[Any] | None] = SimpleQueue()

    def run_on_reader[T](work: Callable[[], T]) -> T:
        tool_job = Job(work, submit=queue.put)
        while not tool_job.done.wait(0.1):
            raise_if_cancelled()
        result: T = tool_job.wait_for_result()
        return result

    turn.on_text, turn.run_on_caller = queue.put, run_on_reader
    with turn, Job(turn.generate_reply, lambda: queue.put(None)) as job:
        for item in iter(queue.get, None):
            if isinstance(item, str):
                yield item
            else:
                item.run()
        job.wait_for_result()


async def stream_chunks_async(turn: Turn) -> AsyncIterator[str]:
    """Yield the reply in chunks. Async tools run on the reader's event loop."""
    import asyncio

    queue: asyncio.Queue[str | None] = asyncio.Queue()
    turn.on_text = enqueue = make_threadsafe_callback(queue.put_nowait)
    with turn, Job(turn.generate_reply, lambda: enqueue(None), asyncio.get_running_loop()) as job:
        while (chunk := await queue.get()) is not None:
            yield chunk
        job.wait_for_result()
