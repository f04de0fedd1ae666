"""One thread for the life of a group of emulators: some envs must be stepped on the thread that made them."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

from playfield.watchdog import watched

T = TypeVar("T")


class EmulatorThread:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1, "emulators")
        self._last_work: list[Callable[[], object]] = []

    def _watched(self, work: Callable[[], T], starting: bool) -> T:
        with watched("starting the game" if starting else "the game", slow=starting):
            return work()

    async def run(self, work: Callable[[], T], *, starting: bool = False) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._pool, self._watched, work, starting)

    def at_exit(self, work: Callable[[], object]) -> None:
        self._last_work.append(work)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for work in self._last_work:
            self._pool.submit(self._watched, work, False)
        self._pool.shutdown()
