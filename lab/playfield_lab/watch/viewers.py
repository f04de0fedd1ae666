"""The open pages. Each is sent the newest of everything when it is ready for it, so none can hold up the game."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

Message = str | bytes
FRAME = "frame"

# A page sends a receipt for so many frames at a time, since each message wakes several processes.
_FRAMES_A_RECEIPT, _FRAMES_ON_THE_WAY = 4, 7


class Viewer:
    def __init__(self, viewers: "Viewers", number: int) -> None:
        self.number = number
        self.wake = asyncio.Event()
        self._viewers = viewers
        self._sent: dict[str, Message] = {}
        self._frames_on_the_way = 0

    def take_receipt(self) -> None:
        self._frames_on_the_way = max(self._frames_on_the_way - _FRAMES_A_RECEIPT, 0)
        self.wake.set()

    async def feed(self, send: Callable[[Message], Awaitable[None]]) -> None:
        """Returns when the show is over and the page has its last news."""
        while True:
            self.wake.clear()
            over = self._viewers.over
            for kind in list(self._viewers.newest):
                message = self._viewers.newest[kind]
                is_behind = kind == FRAME and self._frames_on_the_way >= _FRAMES_ON_THE_WAY
                if self._sent.get(kind) is not message and not is_behind:
                    self._sent[kind] = message
                    self._frames_on_the_way += int(kind == FRAME)
                    await send(message)
            if over:
                return
            await self.wake.wait()


class Viewers:
    def __init__(self) -> None:
        self.newest: dict[str, Message] = {}
        self.open: set[Viewer] = set()
        self.over = False
        self._count = 0
        self._some, self._none = asyncio.Event(), asyncio.Event()
        self._none.set()

    @contextlib.contextmanager
    def admit(self) -> Iterator[Viewer]:
        self._count += 1
        self.open.add(viewer := Viewer(self, self._count))
        self._some.set()
        self._none.clear()
        try:
            yield viewer
        finally:
            self.open.remove(viewer)
            if not self.open:
                self._some.clear()
                self._none.set()

    async def someone(self) -> None:
        await self._some.wait()

    async def nobody_for(self, seconds: float) -> None:
        while True:
            await self._none.wait()
            try:
                await asyncio.wait_for(self._some.wait(), seconds)
            except TimeoutError:
                return

    def tell(self, kind: str, facts: Any) -> None:
        message = json.dumps({kind: facts}, separators=(",", ":"))
        if message != self.newest.get(kind):
            self.show(kind, message)

    def show(self, kind: str, message: Message) -> None:
        self.newest[kind] = message
        for viewer in self.open:
            viewer.wake.set()

    def end(self) -> None:
        self.over = True
        self.tell("over", True)
