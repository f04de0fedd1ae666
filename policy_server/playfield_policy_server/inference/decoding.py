"""Where a request's images are decoded, so that large ones never hold up small ones."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from playfield.rpc.budget import MIB
from playfield.rpc.visits import current_party
from playfield.threads import Lane
from playfield_policy_server.inference.fairness import Turns

T = TypeVar("T")

INLINE_BYTES = MIB
LARGE_BYTES = 24 * MIB
_MEDIUM_BYTES = 4 * MIB
_MOST_THREADS = 8


class _Queue:
    """Callers take turns at its threads."""

    def __init__(self, width: int) -> None:
        self.lane = Lane(width, "decoding")
        self._free = width
        self._waiting: Turns[asyncio.Future[None]] = Turns()

    async def run(self, decode: Callable[[], T]) -> T:
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.add(current_party(), turn)
        self._give_turns()
        try:
            await turn
            return await self.lane.run(decode)
        finally:
            if not turn.cancelled():
                self._free += 1
                self._give_turns()

    def _give_turns(self) -> None:
        while self._free and self._waiting:
            turn = self._waiting.take()
            if not turn.cancelled():
                self._free -= 1
                turn.set_result(None)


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
