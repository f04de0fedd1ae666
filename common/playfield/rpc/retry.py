"""Waiting out a peer that is away, however long that takes."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from playfield.errors import PlayfieldError, Unavailable

log = logging.getLogger(__name__)

T = TypeVar("T")

_QUIET_SECONDS, _REMINDER_SECONDS = 3.0, 60.0


class Outage:
    """Paces the retries, and says so in the log now and then. A short outage, as at start-up, passes in silence."""

    def __init__(self) -> None:
        self._began: float | None = None
        self._reported_at: float | None = None

    async def wait(self, error: PlayfieldError) -> None:
        now = time.monotonic()
        self._began = self._began or now
        if now > (self._reported_at + _REMINDER_SECONDS if self._reported_at else self._began + _QUIET_SECONDS):
            self._reported_at = now
            log.warning("%s; still trying", error)
        await asyncio.sleep(min(0.05 + (now - self._began) / 4, 0.5) * random.uniform(0.5, 1))

    def end(self) -> None:
        if self._reported_at:
            log.info("connected again")
        self._began = self._reported_at = None

    async def outlast(self, call: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                result = await call()
            except Unavailable as error:
                await self.wait(error)
            else:
                self.end()
                return result
