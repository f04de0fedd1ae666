"""Sends small calls that are made at the same moment as one. A message costs gRPC more than a row costs the model."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from playfield.errors import Unavailable

Call = TypeVar("Call")
Reply = TypeVar("Reply")

MOST_ROWS = 8
"""Beyond this, a second message lets the server's other threads, and the client, work meanwhile."""


@dataclass
class _Group(Generic[Call, Reply]):
    calls: list[Call] = field(default_factory=list)
    answers: list[asyncio.Future[Reply | None]] = field(default_factory=list)
    rows: int = 0
    task: asyncio.Task[None] = field(init=False)


class Merger(Generic[Call, Reply]):
    """It never waits for company: a group is what was called within one turn of the event loop."""

    def __init__(self, send: Callable[[Sequence[Call]], Awaitable[Sequence[Reply]]]) -> None:
        self._send = send
        self._open: dict[Hashable, _Group[Call, Reply]] = {}
        self._unanswered = 0
        self._had_company = False

    async def call(self, call: Call, rows: int, kind: Hashable) -> Reply:
        """Only calls of one `kind` go together."""
        self._unanswered += 1
        try:
            # A lone caller is spared the group's task. Callers that were answered together come back one by one.
            if rows < MOST_ROWS and (self._unanswered > 1 or self._had_company):
                self._had_company = False
                if (reply := await self._join(call, rows, kind)) is not None:
                    return reply
            return (await self._send([call]))[0]
        finally:
            self._had_company |= self._unanswered > 1
            self._unanswered -= 1

    async def _join(self, call: Call, rows: int, kind: Hashable) -> Reply | None:
        """None if the call must go alone after all."""
        group = self._open.get(kind)
        if not group or group.rows + rows > MOST_ROWS or group.task.cancelling():
            group = self._open[kind] = _Group()
            group.task = asyncio.create_task(self._serve(group, kind))
        group.calls.append(call)
        answer: asyncio.Future[Reply | None] = asyncio.get_running_loop().create_future()
        group.answers.append(answer)
        group.rows += rows
        try:
            return await answer
        except asyncio.CancelledError:
            if all(other.done() for other in group.answers):
                group.task.cancel()
            raise

    async def _serve(self, group: _Group[Call, Reply], kind: Hashable) -> None:
        if self._open.get(kind) is group:
            del self._open[kind]
        outcomes: Sequence[Reply | Exception | None] = [None] * len(group.calls)
        try:
            outcomes = await self._send(group.calls)
        except Exception as error:
            # A refusal may be due to one of the calls, or to their sum. Alone, each gets its own answer.
            if len(group.calls) == 1 or isinstance(error, Unavailable):
                outcomes = [error] * len(group.calls)
        finally:
            for answer, outcome in zip(group.answers, outcomes, strict=True):
                if answer.done():
                    continue
                if isinstance(outcome, Exception):
                    answer.set_exception(outcome)
                else:
                    answer.set_result(outcome)
