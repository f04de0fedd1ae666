"""Request-and-reply streams that can be ended between messages: when they are old, and when the server stops."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import Any

from playfield.errors import StreamEnded
from playfield.rpc.listening import Context

_AGED = "this stream has reached its age limit"


class _Stream:
    def __init__(self, max_age: float, holds_state: bool) -> None:
        self.reading = self.active = self.aged = False
        self.ended_because = ""
        self._task, self._max_age, self._holds_state = asyncio.current_task(), max_age, holds_state
        self._arm()

    def _arm(self) -> None:
        # Jitter keeps streams that opened together from all moving together.
        self.timer = asyncio.get_running_loop().call_later(self._max_age * random.uniform(1, 1.1), self._age)

    def _age(self) -> None:
        if self._holds_state and (self.active or not self.reading):
            self.aged, self.active = True, False
            self._arm()
        else:
            self.end("this stream was idle for too long" if self._holds_state else _AGED)

    def end(self, because: str) -> None:
        if self._task and self.reading and not self.ended_because:
            self._task.cancel()
        self.ended_because = because

    async def read(self, context: Context) -> Any:
        self.reading = True
        try:
            if not self.ended_because:
                return await context.read()
        except asyncio.CancelledError:
            if not self.ended_because or (self._task and self._task.uncancel()):
                raise
        finally:
            self.reading, self.active = False, True
        raise StreamEnded(f"{self.ended_because}; open another")


class Streams:
    def __init__(self, max_age_seconds: float) -> None:
        self.open: set[_Stream] = set()
        self._max_age = max_age_seconds

    async def serve(
        self,
        context: Context,
        answer: Callable[[Any], Awaitable[Any]],
        begins_afresh: Callable[[Any], bool] | None = None,
    ) -> None:
        """Pass `begins_afresh` if the stream holds state. When old, it then ends only where none is lost."""
        stream = _Stream(self._max_age, begins_afresh is not None)
        self.open.add(stream)
        try:
            while request := await stream.read(context):
                if stream.aged and begins_afresh and begins_afresh(request):
                    raise StreamEnded(f"{_AGED}; open another")
                reply = await answer(request)
                # A stream that is idle, or whose reply is not being read, must not keep its last screens alive.
                del request
                await context.write(reply)
                del reply
        finally:
            stream.timer.cancel()
            self.open.remove(stream)

    def end_all(self) -> None:
        for stream in self.open:
            stream.end("this replica is stopping")
