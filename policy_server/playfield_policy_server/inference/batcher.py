"""Joins callers' observations into batches. It never waits for more: a batch is whatever queued while others ran."""

import asyncio
import functools
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from playfield.data.images import Pixels
from playfield.errors import PlayfieldError, Unavailable
from playfield_policy_server.inference.model import Floats, Model
from playfield_policy_server.inference.sampling import choose
from playfield_policy_server.metrics import Metrics

MAX_BATCH = 16
"""Larger batches fall out of the CPU's cache and run slower."""

# Every batch reads all the weights, so a few rows cost nearly as much as this many.
_WORTH_A_THREAD = 8


class Choices(NamedTuple):
    actions: NDArray[np.int64]
    log_probs: NDArray[np.float64]
    values: Floats
    logits: Floats


@dataclass(eq=False, slots=True)
class _Call:
    model: Model
    observations: Pixels
    draws: NDArray[np.float64]
    answer: asyncio.Future[Choices]
    queued_at: float
    taken: int = 0
    missing: int = 0
    parts: dict[int, Choices] = field(default_factory=dict)


class _Piece(NamedTuple):
    call: _Call
    start: int
    stop: int


class Batcher:
    """Calls take turns, a batch's worth at a time, so a large call neither blocks small ones nor waits on them."""

    def __init__(self, threads: int, max_queue: int, metrics: Metrics) -> None:
        self._threads, self._max_queue, self._metrics = threads, max_queue, metrics
        self._pool = ThreadPoolExecutor(threads, "inference")
        self._loop = asyncio.get_running_loop()
        self._queue: deque[_Call] = deque()
        # Observations not yet in a batch, of small calls and of large. Apart, so that neither kind locks the other out.
        self._waiting = [0, 0]
        self._running = 0
        self._scheduled = False
        self._rested_at = 0.0
        metrics.queued.set_function(lambda: sum(self._waiting))

    def admit(self, count: int) -> None:
        """Call this just before `act`, and before spending anything on the request."""
        if self._waiting[count > MAX_BATCH] >= self._max_queue:
            raise Unavailable(f"overloaded: {self._max_queue} observations are already waiting; retry with backoff")

    async def act(self, model: Model, observations: Pixels, draws: NDArray[np.float64]) -> Choices:
        """If this is cancelled, as gRPC does at a call's deadline, the rows not yet run never are."""
        count = len(observations)
        call = _Call(model, observations, draws, self._loop.create_future(), time.perf_counter(), missing=count)
        self._queue.append(call)
        self._waiting[count > MAX_BATCH] += count
        self._schedule()
        try:
            return await call.answer
        finally:
            if call.taken < count:
                self._take(call, count - call.taken)

    def close(self) -> None:
        self._pool.shutdown()

    def _take(self, call: _Call, rows: int) -> _Piece:
        call.taken += rows
        self._waiting[len(call.observations) > MAX_BATCH] -= rows
        return _Piece(call, call.taken - rows, call.taken)

    def _schedule(self) -> None:
        # At the end of this turn of the loop, so that calls which arrived together go together.
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._scheduled = False
        while waiting := sum(self._waiting):
            idle = self._threads - self._running
            # One full batch may stand behind each thread, so that none idles while the loop is busy.
            full = idle <= (-self._threads if waiting >= MAX_BATCH else 0)
            if full or (self._running and waiting < _WORTH_A_THREAD):
                return
            pieces = self._gather(min(MAX_BATCH, max(_WORTH_A_THREAD, -(-waiting // max(idle, 1)))))
            if not pieces:
                return
            # A little work is done sooner here than handed to a thread. But the loop must get some rest, or an
            # overload would pile up inside gRPC, where nothing refuses it.
            began, little = time.perf_counter(), MAX_BATCH if self._threads == 1 else _WORTH_A_THREAD
            if waiting <= little and not self._running and began >= self._rested_at:
                self._finish(pieces, self._compute(pieces))
                self._rested_at = began + 1.3 * (time.perf_counter() - began)
                if self._queue:
                    self._schedule()
                return
            self._running += 1
            self._pool.submit(self._work, pieces)
        self._queue.clear()

    def _gather(self, room: int) -> list[_Piece]:
        pieces: list[_Piece] = []
        other_models: list[_Call] = []
        while room and self._queue and len(other_models) < 4 * MAX_BATCH:
            call = self._queue.popleft()
            if call.answer.done():
                continue
            if pieces and call.model is not pieces[0].call.model:
                other_models.append(call)
                continue
            if not call.taken:
                self._metrics.queue_seconds.observe(time.perf_counter() - call.queued_at)
            rows = min(room, len(call.observations) - call.taken)
            pieces.append(self._take(call, rows))
            room -= rows
            if call.taken < len(call.observations):
                self._queue.append(call)
        self._queue.extendleft(reversed(other_models))
        return pieces

    def _work(self, pieces: list[_Piece]) -> None:
        self._loop.call_soon_threadsafe(functools.partial(self._worked, pieces, self._compute(pieces)))

    def _worked(self, pieces: list[_Piece], outcome: Choices | Exception) -> None:
        self._running -= 1
        self._finish(pieces, outcome)
        self._dispatch()

    def _compute(self, pieces: list[_Piece]) -> Choices | Exception:
        began = time.perf_counter()
        try:
            logits, values = pieces[0].call.model.run(_join([call.observations[a:b] for call, a, b in pieces]))
            with np.errstate(invalid="ignore"):
                actions, log_probs = choose(logits, _join([call.draws[a:b] for call, a, b in pieces]))
        except Exception as error:
            return error
        self._metrics.compute_seconds.observe(time.perf_counter() - began)
        self._metrics.batch_size.observe(len(actions))
        return Choices(actions, log_probs, values, logits)

    def _finish(self, pieces: list[_Piece], outcome: Choices | Exception) -> None:
        if isinstance(outcome, Exception):
            for call, _, _ in pieces:
                if not call.answer.done():
                    call.answer.set_exception(outcome)
            return
        actions, log_probs, values, logits = outcome
        sound = np.isfinite(log_probs + values).tolist()
        end = 0
        for call, start, stop in pieces:
            rows = slice(end, end := end + stop - start)
            if call.answer.done():
                continue
            if not all(sound[rows]):
                call.answer.set_exception(PlayfieldError(f"policy {call.model.name} gave NaN for an observation"))
                continue
            call.parts[start] = Choices(actions[rows], log_probs[rows], values[rows], logits[rows])
            call.missing -= stop - start
            if not call.missing:
                parts = [part for _, part in sorted(call.parts.items())]
                call.answer.set_result(
                    parts[0] if len(parts) == 1 else Choices(*map(np.concatenate, zip(*parts, strict=True)))
                )


def _join(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
