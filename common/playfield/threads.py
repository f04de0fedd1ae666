"""Threads for blocking work. Unlike an executor's, they never keep the process from ending."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def tell(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *arguments: object) -> None:
    """From another thread, to a loop that may have closed meanwhile."""
    with contextlib.suppress(RuntimeError):
        loop.call_soon_threadsafe(callback, *arguments)


class Workers:
    """Each thread is started when first needed."""

    def __init__(self, count: int, name: str) -> None:
        self.count, self._name = count, name
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []

    def submit(self, job: Callable[[], None], busy: int) -> None:
        """`busy` is how many earlier jobs have not ended."""
        if len(self._threads) <= min(busy, self.count - 1):
            thread = threading.Thread(target=self._work, name=self._name, daemon=True)
            thread.start()
            self._threads.append(thread)
        self._jobs.put(job)

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
            del job

    def close(self, seconds: float = 0.5) -> None:
        """Waits a little for the jobs that are running, as native code may crash if Python ends beneath it."""
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            thread.join(seconds / len(self._threads))
        self._threads.clear()


class Lane:
    """Runs functions on threads, in order. One whose caller is cancelled while it waits is dropped at once."""

    def __init__(self, width: int, name: str) -> None:
        self._workers = Workers(width, name)
        self._free = asyncio.Semaphore(width)
        self._busy = 0

    async def run(self, work: Callable[[], T]) -> T:
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[T] = loop.create_future()

        def job() -> None:
            try:
                tell(loop, self._ended, outcome, outcome.set_result, work())
            except Exception as error:
                tell(loop, self._ended, outcome, outcome.set_exception, error)

        await self._free.acquire()
        try:
            self._workers.submit(job, self._busy)
        except RuntimeError:
            self._free.release()
            raise
        self._busy += 1
        return await outcome

    def _ended(self, outcome: asyncio.Future[T], report: Callable[[object], None], result: object) -> None:
        self._busy -= 1
        self._free.release()
        if not outcome.done():
            report(result)

    def close(self) -> None:
        self._workers.close()
