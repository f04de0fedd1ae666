"""Request-and-reply streams that can be ended between messages: when they are old, and when the server stops."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import Any

from playfield.errors import Unavailable
from playfield.serving import Context


class _Stream:
    def __init__(self, task: asyncio.Task[Any]) -> None:
        self.task, self.reading, self.ended_because = task, False, ""

    def end(self, because: str) -> None:
        if self.reading and not self.ended_because:
            self.task.cancel()
        self.ended_because = because


class Streams:
    def __init__(self, max_age_seconds: float) -> None:
        self.open: set[_Stream] = set()
        self._max_age = max_age_seconds

    async def serve(self, context: Context, answer: Callable[[Any], Awaitable[Any]]) -> None:
        task = asyncio.current_task()
        assert task
        stream = _Stream(task)
        # Jitter keeps streams that opened together from all moving together.
        age = self._max_age * random.uniform(0.9, 1.1)
        timer = asyncio.get_running_loop().call_later(age, stream.end, "this stream has reached its age limit")
        self.open.add(stream)
        try:
            while not stream.ended_because:
                stream.reading = True
                try:
                    request = await context.read()
                except asyncio.CancelledError:
                    if not stream.ended_because or task.uncancel():
                        raise
                    break
                stream.reading = False
                if not request:
                    return
                await context.write(await answer(request))
            raise Unavailable(f"{stream.ended_because}; open another")
        finally:
            timer.cancel()
            self.open.remove(stream)

    def end_all(self) -> None:
        for stream in self.open:
            stream.end("this replica is stopping")
