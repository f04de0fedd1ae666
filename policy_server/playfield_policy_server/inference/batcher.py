"""Joins callers' observations into batches. It never waits for more: a batch is whatever queued while others ran."""

import asyncio
import logging
import math
import time
import weakref
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from playfield.data.images import Pixels
from playfield.data.state import NO_STATE, Floats, State, join_states
from playfield.errors import PlayfieldError, Unavailable
from playfield.rpc.visits import Party, current_party
from playfield.threads import Workers, tell
from playfield_policy_server.inference.fairness import Backlog, Turns
from playfield_policy_server.inference.model import MAX_BATCH, Model
from playfield_policy_server.inference.sampling import choose
from playfield_policy_server.metrics import Metrics
from playfield_policy_server.usage import Tally

__all__ = ["MAX_BATCH", "Batcher", "Choices"]

log = logging.getLogger(__name__)

STUCK_SECONDS = 20
_BENCH_SECONDS = 60.0
_TICK_SECONDS = 1.0
# After running a batch itself, the loop gets this fraction of that time for other work.
_REST = 0.3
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
    party: Party
    observations: Pixels
    state: State
    draws: NDArray[np.float64]
    answer: asyncio.Future[Choices]
    queued_at: float
    tally: Tally
    taken: int = 0
    missing: int = 0
    parts: dict[int, Choices] = field(default_factory=dict)


class _Piece(NamedTuple):
    call: _Call
    start: int
    observations: Pixels
    state: State
    draws: NDArray[np.float64]


_NOTHING: Pixels = np.zeros(0, np.uint8)


def _kind(count: int) -> str:
    return "large" if count > MAX_BATCH else "small"


@dataclass(eq=False, slots=True)
class _Batch:
    """One that was given to a thread."""

    pieces: list[_Piece]
    began: bool = False
    ticks: int = 0

    @property
    def model(self) -> Model:
        return self.pieces[0].call.model


class Batcher:
    """Callers take turns, and so do each one's calls, a batch's worth at a time. So none holds another up for long."""

    def __init__(self, threads: int, max_queue: int, metrics: Metrics, may_run_inline: bool = True) -> None:
        self._threads, self._max_queue, self._metrics = threads, max_queue, metrics
        self._workers = Workers(threads, "inference")
        self._loop = asyncio.get_running_loop()
        self._queue: Turns[_Call] = Turns()
        # Observations not yet in a batch, of small calls and of large. Apart, so that neither kind locks the other out.
        self._waiting = {"small": Backlog(max_queue), "large": Backlog(max_queue)}
        self._running: set[_Batch] = set()
        self._stuck: set[_Batch] = set()
        self._benched_until: weakref.WeakKeyDictionary[Model, float] = weakref.WeakKeyDictionary()
        self._scheduled = False
        self._rested_at = 0.0 if may_run_inline else math.inf
        self._tick: asyncio.TimerHandle | None = None

    @property
    def waiting(self) -> int:
        return self._waiting["small"].total + self._waiting["large"].total

    def admit(self, count: int) -> None:
        """Call this before spending anything on a request."""
        if not self._waiting[_kind(count)].has_room(current_party()):
            message = f"overloaded: {self._max_queue} observations are already waiting; retry with backoff"
            raise Unavailable(message, reason="queue_full")

    async def act(
        self, model: Model, observations: Pixels, draws: NDArray[np.float64], state: State = NO_STATE
    ) -> Choices:
        """If this is cancelled, as gRPC does at a call's deadline, the rows not yet run never are."""
        count, party = len(observations), current_party()
        answer, tally = self._loop.create_future(), self._metrics.usage.of(model.name, model.revision)
        call = _Call(model, party, observations, state, draws, answer, time.perf_counter(), tally, missing=count)
        self._queue.add(party, call)
        self._waiting[_kind(count)].add(party, count)
        self._schedule()
        try:
            return await call.answer
        finally:
            if call.taken < count:
                self._take(call, count - call.taken)
                # It may stand in the queue for a while yet, and its memory is no longer counted.
                call.observations, call.state = _NOTHING, NO_STATE

    def close(self) -> None:
        if self._tick:
            self._tick.cancel()
        for batch in self._running:
            batch.model.interrupt()
        self._workers.close()

    def _take(self, call: _Call, count: int) -> _Piece:
        start, whole = call.taken, len(call.draws)
        call.taken += count
        self._waiting[_kind(whole)].add(call.party, -count)
        if count == whole:
            return _Piece(call, 0, call.observations, call.state, call.draws)
        rows = slice(start, call.taken)
        return _Piece(call, start, call.observations[rows], call.state.rows(rows), call.draws[rows])

    def _schedule(self) -> None:
        # At the end of this turn of the loop, so that calls which arrived together go together.
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._scheduled = False
        while waiting := self.waiting:
            if not self._has_room(waiting):
                return
            idle_threads = max(self._threads - len(self._running), 1)
            even_share = math.ceil(waiting / idle_threads)
            pieces = self._gather(min(MAX_BATCH, max(_WORTH_A_THREAD, even_share)))
            if not pieces:
                return
            if self._is_benched(pieces[0].call.model):
                self._finish(pieces, _stuck_error(pieces[0].call.model))
            elif self._is_better_inline(waiting):
                self._run_inline(pieces)
                return
            else:
                self._hand_over(_Batch(pieces))
        self._queue.clear()

    def _has_room(self, waiting: int) -> bool:
        running = len(self._running)
        if running and waiting < _WORTH_A_THREAD:
            return False
        # One full batch may stand behind each thread, so that none idles while the loop is busy.
        places = 2 * self._threads if waiting >= MAX_BATCH else self._threads
        return running < places

    def _is_better_inline(self, waiting: int) -> bool:
        """A little work is done sooner here than handed to a thread. But the loop must get some rest, or an overload
        would pile up inside gRPC, where nothing refuses it."""
        little = MAX_BATCH if self._threads == 1 else _WORTH_A_THREAD
        return waiting <= little and not self._running and time.perf_counter() >= self._rested_at

    def _run_inline(self, pieces: list[_Piece]) -> None:
        began = time.perf_counter()
        self._finish(pieces, self._compute(pieces))
        ended = time.perf_counter()
        self._rested_at = ended + _REST * (ended - began)
        if self._queue:
            self._schedule()

    def _hand_over(self, batch: _Batch) -> None:
        def work() -> None:
            batch.began = True
            tell(self._loop, self._worked, batch, self._compute(batch.pieces))

        try:
            self._workers.submit(work, busy=len(self._running) + len(self._stuck))
        except RuntimeError:
            self._finish(batch.pieces, Unavailable("overloaded: no thread could be started; retry with backoff"))
            return
        self._running.add(batch)
        self._tick = self._tick or self._loop.call_later(_TICK_SECONDS, self._look_for_stuck)

    def _look_for_stuck(self) -> None:
        """Ticks are counted, not the clock: time that this process spent suspended is no policy's fault."""
        self._tick = self._loop.call_later(_TICK_SECONDS, self._look_for_stuck) if self._running else None
        for batch in list(self._running):
            if batch.began:
                batch.ticks += 1
            if batch.ticks * _TICK_SECONDS >= STUCK_SECONDS:
                self._give_up(batch)

    def _give_up(self, batch: _Batch) -> None:
        """Another thread takes the place of this one, which may never come back."""
        model = batch.model
        log.error(
            "an inference thread has been stuck in policy %s for %g s, and is given up", model.name, STUCK_SECONDS
        )
        model.interrupt()
        self._benched_until[model] = time.monotonic() + _BENCH_SECONDS
        self._running.remove(batch)
        self._stuck.add(batch)
        self._workers.count = self._threads + len(self._stuck)
        self._finish(batch.pieces, _stuck_error(model))
        self._dispatch()

    def _is_benched(self, model: Model) -> bool:
        """For a while after it was stuck, and for as long as it holds a thread."""
        if not self._benched_until:
            return False
        holds_a_thread = any(batch.model is model for batch in self._stuck)
        return holds_a_thread or time.monotonic() < self._benched_until.get(model, 0)

    def _gather(self, room: int) -> list[_Piece]:
        pieces: list[_Piece] = []
        other_models: list[_Call] = []
        while room and self._queue and len(other_models) < 4 * MAX_BATCH:
            call = self._queue.take()
            if call.answer.done():
                continue
            if pieces and call.model is not pieces[0].call.model:
                other_models.append(call)
                continue
            if not call.taken:
                waited = time.perf_counter() - call.queued_at
                self._metrics.queue_seconds.observe(waited)
                call.tally.queue_seconds += waited
            rows = min(room, len(call.observations) - call.taken)
            pieces.append(self._take(call, rows))
            room -= rows
            if call.taken < len(call.observations):
                self._queue.add(call.party, call)
        for call in reversed(other_models):
            self._queue.put_back(call.party, call)
        return pieces

    def _worked(self, batch: _Batch, outcome: Choices | Exception) -> None:
        self._running.discard(batch)
        self._stuck.discard(batch)
        self._finish(batch.pieces, outcome)
        self._dispatch()

    def _compute(self, pieces: list[_Piece]) -> Choices | Exception:
        began, model = time.perf_counter(), pieces[0].call.model
        if self._benched_until and time.monotonic() < self._benched_until.get(model, 0):
            return _stuck_error(model)
        try:
            draws = _join([piece.draws for piece in pieces])
            features, legal = join_states([piece.state for piece in pieces], [len(piece.draws) for piece in pieces])
            logits, values = model.run(_join([piece.observations for piece in pieces]), features)
            if logits.ndim != 2 or not (len(logits),) == values.shape == draws.shape:
                raise PlayfieldError(f"policy {model.name} gave outputs of the wrong shape")
            with np.errstate(invalid="ignore"):
                actions, log_probs = choose(logits, draws, model.spec.game.branches, legal)
        except Exception as error:
            return error
        seconds, tally = time.perf_counter() - began, pieces[0].call.tally
        tally.batches += 1
        tally.compute_seconds += seconds * len(pieces)
        self._metrics.compute_seconds.observe(seconds)
        self._metrics.batch_size.observe(len(actions))
        return Choices(actions, log_probs, values, logits)

    def _finish(self, pieces: list[_Piece], outcome: Choices | Exception) -> None:
        if isinstance(outcome, Exception):
            for piece in pieces:
                if not piece.call.answer.done():
                    piece.call.answer.set_exception(outcome)
            return
        actions, log_probs, values, logits = outcome
        sound = np.isfinite(log_probs + values).tolist()
        end = 0
        for piece in pieces:
            rows = slice(end, end + len(piece.draws))
            end = rows.stop
            call = piece.call
            if call.answer.done():
                continue
            if not all(sound[rows]):
                call.answer.set_exception(PlayfieldError(f"policy {call.model.name} gave NaN for an observation"))
            elif len(pieces) == 1:
                _deliver(piece, outcome)
            else:
                _deliver(piece, Choices(actions[rows], log_probs[rows], values[rows], logits[rows]))


def _deliver(piece: _Piece, choices: Choices) -> None:
    call = piece.call
    if len(piece.draws) == len(call.draws):
        call.answer.set_result(choices)
        return
    call.parts[piece.start] = choices
    call.missing -= len(piece.draws)
    if not call.missing:
        parts = [call.parts[start] for start in sorted(call.parts)]
        call.answer.set_result(Choices(*map(np.concatenate, zip(*parts, strict=True))))


def _stuck_error(model: Model) -> PlayfieldError:
    return PlayfieldError(f"policy {model.name} was stuck on a batch for {STUCK_SECONDS} s, and is out of use for now")


def _join(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
