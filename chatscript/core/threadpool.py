"""Running blocking work on other threads: how one turn loop also serves streams and asyncio.

A caller cancels by setting the job's flag. The job stops at its next cancellation check, so a request that is
already paid for still finishes and is recorded. `concurrent.futures` is not used: its threads would make
Ctrl-C wait for every request in flight, and importing it would slow a replay by a fifth.
"""

import contextvars
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Literal, Self

from chatscript.core.callsite import find_call_site, job_call_site
from chatscript.core.cancellation import Suspended, cancellation_flags, raise_if_cancelled
from chatscript.core.forking import register_resettable

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

MAX_THREADS = 512

# The event loop on which async tools run. It is False where that loop is blocked by the current call.
caller_loop: ContextVar[AbstractEventLoop | Literal[False] | None] = ContextVar("caller_loop", default=None)


class Job[T]:
    """Runs `work` on a pool thread with the caller's context variables. Leaving `with` cancels it."""

    def __init__(
        self,
        work: Callable[[], T],
        on_done: Callable[[], object] | None = None,
        loop: AbstractEventLoop | None = None,
        submit: Callable[[Job[T]], object] | None = None,
    ) -> None:
        self.done = threading.Event()
        self._work = work
        self._on_done = on_done
        self._error: BaseException | None = None
        self._cancelled = threading.Event()
        self._context = contextvars.copy_context()
        outer_flags = cancellation_flags.get()
        self._context.run(cancellation_flags.set, (*outer_flags, self._cancelled))
        self._context.run(job_call_site.set, find_call_site())
        if loop:  # the job's async tools run on it
            self._context.run(caller_loop.set, loop)
        # A job that another job waits for must not queue behind it.
        (submit or (_nested_pool if outer_flags else _bounded_pool).submit)(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cancelled.set()

    def run(self) -> None:
        """Run the work on the current thread, and store its result or its exception."""
        try:
            self._context.run(raise_if_cancelled)
            self._value = self._context.run(self._work)
        except BaseException as error:
            self._error = error
        self.done.set()
        if self._on_done:
            self._on_done()

    def wait_for_result(self) -> T:
        """Wait for the work, and return its result or raise its exception."""
        self.done.wait()
        if self._error:
            raise self._error
        return self._value


async def run_in_thread[T](work: Callable[[], T]) -> T:
    """Run the blocking `work` on a pool thread, and await its result."""
    import asyncio

    done = asyncio.Event()
    with Job(work, make_threadsafe_callback(done.set), asyncio.get_running_loop()) as job:
        await done.wait()
        return job.wait_for_result()


def make_threadsafe_callback(callback: Callable[..., object]) -> Callable[..., None]:
    """Return a function that any thread may call to schedule `callback` on the running event loop."""
    import asyncio

    loop = asyncio.get_running_loop()

    def schedule_callback(*args: object) -> None:
        with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            loop.call_soon_threadsafe(callback, *args)

    return schedule_callback


def map_in_threads[T](work: Callable[[T], object], items: Iterable[T], max_threads: int = 16) -> None:
    """Call `work` on each of `items`, `width` at a time. The first error cancels the other calls."""
    pending, errors, stop = deque(items), [], threading.Event()
    if len(pending) == 1:
        work(pending[0])
        return
    suspensions: list[BaseException] = []

    def process_items() -> None:
        cancellation_flags.set((*cancellation_flags.get(), stop))
        while pending:
            try:
                item = pending.popleft()
            except IndexError:  # another thread took the last
                return
            try:
                raise_if_cancelled()
                work(item)
            except Suspended as suspension:  # continue, so that all items join the same batch
                suspensions.append(suspension)
            except BaseException as error:
                errors.append(error)
                stop.set()
                return

    with ExitStack() as stack:
        for job in [stack.enter_context(Job(process_items)) for _ in range(min(max_threads, len(pending)))]:
            job.wait_for_result()
    if errors or suspensions:
        raise (errors or suspensions)[0]


class Pool:
    """Threads that are started on demand and then reused."""

    def __init__(self, max_threads: float) -> None:
        self._max_threads = max_threads
        self.reset_after_fork()
        register_resettable(self)

    def reset_after_fork(self) -> None:
        self._lock = threading.Lock()
        self._queued_jobs: deque[Job[Any]] = deque()
        self._idle_queues: list[SimpleQueue[Job[Any]]] = []
        self._thread_count = 0

    def submit(self, job: Job[Any]) -> None:
        with self._lock:
            if self._idle_queues:
                return self._idle_queues.pop().put(job)
            if self._thread_count >= self._max_threads:
                return self._queued_jobs.append(job)
            self._thread_count += 1
            if self._thread_count == 32:
                _raise_open_file_limit()
        job_queue: SimpleQueue[Job[Any]] = SimpleQueue()
        job_queue.put(job)
        thread = threading.Thread(target=self._run_jobs, args=[job_queue], name="chatscript", daemon=True)
        return thread.start()

    def _run_jobs(self, job_queue: SimpleQueue[Job[Any]]) -> None:
        while True:
            job_queue.get().run()
            with self._lock:
                if self._queued_jobs:
                    job_queue.put(self._queued_jobs.popleft())
                else:
                    self._idle_queues.append(job_queue)


def _raise_open_file_limit() -> None:
    """Raise the soft limit, which may be only 256, since each thread holds a socket."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            target_limit = 10_000 if hard == resource.RLIM_INFINITY else min(10_000, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, target_limit), hard))


_bounded_pool = Pool(MAX_THREADS)
_nested_pool = Pool(float("inf"))
