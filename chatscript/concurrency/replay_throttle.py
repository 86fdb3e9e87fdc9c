"""Limiting `parallel` to one thread while its items only replay.

Many threads would spend most of their time contending for the GIL. So the others wait while one thread keeps
a core busy with fast items, and resume as soon as it blocks.
"""

import threading
import time

MIN_STREAK = 64  # consecutive replayed items, after which the other threads wait
SAMPLE_SECONDS = 0.01
MIN_ITEMS_PER_SAMPLE = 10


class ReplayThrottle:
    """Delays new items while a single thread is replaying at full speed."""

    def __init__(self) -> None:
        self._running: set[int] = set()
        self._streak = 0  # the number of items finished since the last cache miss
        self._required_streak = MIN_STREAK  # doubles after each consecutive sample that was too slow
        self._sampling_lock = threading.Lock()  # only the first waiting thread samples the CPU time

    def start_item(self, index: int) -> None:
        if self._should_wait():
            with self._sampling_lock:
                while self._should_wait():
                    streak, cpu_start, start = self._streak, time.process_time(), time.monotonic()
                    time.sleep(SAMPLE_SECONDS)
                    is_busy = time.process_time() - cpu_start > 0.7 * (time.monotonic() - start)
                    if is_busy and self._streak >= streak + MIN_ITEMS_PER_SAMPLE:
                        self._required_streak = MIN_STREAK
                    else:
                        self._streak, self._required_streak = 0, 2 * self._required_streak
        self._running.add(index)

    def finish_item(self, index: int, has_missed: bool) -> None:
        self._streak = 0 if has_missed else self._streak + 1
        self._running.discard(index)

    def _should_wait(self) -> bool:
        return self._streak >= self._required_streak and bool(self._running)
