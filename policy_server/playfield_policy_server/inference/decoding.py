"""Where a request's images are decoded, so that large ones never hold up small ones."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from playfield.rpc.budget import MIB, is_alone
from playfield.threads import Lane

T = TypeVar("T")

INLINE_BYTES = MIB
LARGE_BYTES = 24 * MIB
_MEDIUM_BYTES = 4 * MIB
_MOST_THREADS = 8


class _Queue:
    def __init__(self, width: int) -> None:
        self.lane = Lane(width, "decoding")
        self._crowd = asyncio.Semaphore(width + 1)

    async def run(self, decode: Callable[[], T]) -> T:
        """A caller with one request goes ahead of those with many."""
        if is_alone():
            return await self.lane.run(decode)
        async with self._crowd:
            return await self.lane.run(decode)


class Decoder:
    def __init__(self, threads: int) -> None:
        width = min(threads, _MOST_THREADS)
        self._small, self._medium, self._large = _Queue(width), _Queue(width), _Queue(1)

    async def run(self, size: int, decode: Callable[[], T]) -> T:
        """`size` is how many bytes `decode` has to go through."""
        if size <= INLINE_BYTES:
            return decode()
        if size <= _MEDIUM_BYTES:
            return await self._small.run(decode)
        return await (self._medium if size <= LARGE_BYTES else self._large).run(decode)

    def close(self) -> None:
        for queue in (self._small, self._medium, self._large):
            queue.lane.close()
