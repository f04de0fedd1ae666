"""Paces the clients with permits, and gathers what they deliver into batches.

At most `max_lag + 1` batches are in flight: permitted, queued or being learned. So a rollout that is played on the
newest version and delivered in turn is learned within `max_lag` updates. Only one that others overtake goes stale.
"""

import asyncio
import contextlib
import statistics
import time
from collections import deque
from typing import NamedTuple

from playfield.data.rollout import Ending, Rollout
from playfield.errors import Unavailable
from playfield_trainer.service.roster import Client

_FIRST_LIFETIME, _LEAST_LIFETIME = 10.0, 0.5
_EXPIRY_CHECK_SECONDS = 0.1


class _Permit(NamedTuple):
    rollouts: int
    granted_at: float


class _Request(NamedTuple):
    client: Client
    group: int
    rollouts: int


class _Delivery(NamedTuple):
    oldest_update: int
    client: Client
    group: int
    rollout: Rollout


class Intake:
    def __init__(self, batch_rollouts: int, max_lag: int, *, drop_stale: bool = True) -> None:
        self.update: int | None = None
        """The newest published update."""
        self._batch, self._max_lag, self._drop_stale = batch_rollouts, max_lag, drop_stale
        self._window = (max_lag + 1) * batch_rollouts
        self._requests: dict[asyncio.Future[int | None], _Request] = {}
        self._permits: dict[tuple[Client, int], _Permit] = {}
        self._reserved = 0
        self._durations: deque[float] = deque(maxlen=32)
        self._queue: list[_Delivery] = []
        self._learning: list[_Delivery] = []
        self._endings: list[Ending] = []
        self._arrived = asyncio.Event()
        self._closed = False

    async def acquire(self, client: Client, group: int, rollouts: int, patience: float) -> int | None:
        """Returns the update to play on, or None if there is no room within `patience` seconds."""
        if self._closed:
            return None
        self._release(client, group)
        answer: asyncio.Future[int | None] = asyncio.get_running_loop().create_future()
        self._requests[answer] = _Request(client, group, rollouts)
        self._grant()
        try:
            if not answer.done():
                await asyncio.wait([answer], timeout=patience)
            return answer.result() if answer.done() else None
        finally:
            self._requests.pop(answer, None)

    def deliver(self, client: Client, group: int, rollouts: list[Rollout]) -> None:
        if len(self._queue) >= self._window + self._batch and not self._closed:
            raise Unavailable("the trainer's queue is full; send these rollouts again shortly")
        if permit := self._release(client, group):
            duration = time.monotonic() - permit.granted_at
            client.late &= duration > self._lifetime()
            self._durations.append(duration)
        self._queue += [_Delivery(int(rollout.updates.min()), client, group, rollout) for rollout in rollouts]
        client.count("pending", sum(len(rollout.actions) for rollout in rollouts))
        if len(self._queue) >= self._batch:
            self._arrived.set()
        self._grant()

    async def take(self) -> tuple[list[Rollout], list[Ending]] | None:
        """A batch and the games that have ended, dropped rollouts included. None if it is not in yet."""
        if len(self._queue) < self._batch:
            self._arrived.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_EXPIRY_CHECK_SECONDS):
                    await self._arrived.wait()
        assert self.update is not None
        # Oldest first. The rest of the key makes a batch's order independent of which upload won a race.
        self._queue.sort(key=lambda delivery: (delivery.oldest_update, delivery.client.number, delivery.group))
        stale = sum(self._drop_stale and self.update - item.oldest_update > self._max_lag for item in self._queue)
        for dropped in self._pop(stale):
            dropped.client.count("stale", len(dropped.rollout.actions), was="pending")
        if len(self._queue) < self._batch:
            self._expire()
            self._grant()
            return None
        self._learning = self._pop(self._batch)
        endings, self._endings = self._endings, []
        return [delivery.rollout for delivery in self._learning], endings

    def count_learned(self) -> None:
        """The batch last taken. It keeps its place until the update is published."""
        for delivery in self._learning:
            delivery.client.count("learned", len(delivery.rollout.actions), was="pending")

    def published(self, update: int) -> None:
        """Makes room for another batch."""
        self.update, self._learning = update, []
        self._grant()

    def close(self) -> None:
        self._closed = True
        while self._requests:
            self._requests.popitem()[0].set_result(None)

    def _pop(self, count: int) -> list[_Delivery]:
        taken, self._queue = self._queue[:count], self._queue[count:]
        self._endings += [ending for delivery in taken for ending in delivery.rollout.endings]
        return taken

    def _release(self, client: Client, group: int) -> _Permit | None:
        permit = self._permits.pop((client, group), None)
        self._reserved -= permit.rollouts if permit else 0
        return permit

    def _grant(self) -> None:
        while self._requests and self.update is not None:
            answer, (client, group, rollouts) = next(iter(self._requests.items()))
            in_flight = self._reserved + len(self._queue) + len(self._learning)
            # The second test keeps groups whose sizes do not add up to a batch from waiting for ever.
            if in_flight + rollouts > self._window and in_flight >= self._batch:
                return
            self._release(client, group)
            # No place is held for a client that was late, so it cannot hold the others up twice.
            permit = self._permits[client, group] = _Permit(0 if client.late else rollouts, time.monotonic())
            self._reserved += permit.rollouts
            del self._requests[answer]
            answer.set_result(self.update)

    def _lifetime(self) -> float:
        return max(_LEAST_LIFETIME, 3 * statistics.median(self._durations)) if self._durations else _FIRST_LIFETIME

    def _expire(self) -> None:
        """While the learner starves, overdue permits give up their places to other clients that are waiting."""
        waiting = {request.client for request in self._requests.values()}
        now = time.monotonic()
        overdue = now - self._lifetime()
        for (client, group), permit in list(self._permits.items()):
            if permit.granted_at > overdue:
                return
            another_is_waiting = bool(waiting - {client})
            if another_is_waiting and permit.rollouts:
                client.late = True
                self._reserved -= permit.rollouts
                self._permits[client, group] = permit._replace(rollouts=0)
            elif not permit.rollouts and now - permit.granted_at > 60 * _FIRST_LIFETIME:
                self._release(client, group)
