"""A store of whole rollouts, for any objective that learns from older play."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import lz4.block
import numpy as np
from numpy.typing import NDArray

from playfield.data.rollout import COLUMNS
from playfield.errors import InvalidArgument
from playfield.spec import GameSpec
from playfield_trainer.algorithms.batch import Batch, Batcher
from playfield_trainer.run.archives import Arrays, as_array

_STACKS = ("observations", "next_observations")


def _frame_record(game: GameSpec) -> np.dtype[Any]:
    parts: list[Any] = [("frames", np.uint8, game.frame_shape)]
    if game.features:
        parts.append(("features", "<f4", (game.features,)))
    if not game.is_atari:
        parts.append(("legal", np.bool_, (len(game.actions),)))
    return np.dtype(parts)


class Replay:
    """A ring. Each frame is compressed alone, so reading a few steps of a rollout costs only their own frames."""

    def __init__(self, capacity: int, game: GameSpec, rollout_steps: int, batcher: Batcher) -> None:
        self._slots, self._steps = max(1, math.ceil(capacity / rollout_steps)), rollout_steps
        self._frame, self._batcher = _frame_record(game), batcher
        self._blank = lz4.block.compress(bytes(self._frame.itemsize))
        # A stack holds positions in its own rollout's list of frames, which begins with the blank one.
        fields: list[Any] = [*COLUMNS.items(), *((name, np.int16, (game.stack,)) for name in _STACKS)]
        self._columns = np.zeros((self._slots, rollout_steps), fields)
        self._frames: dict[int, list[bytes]] = {}
        self._added = self._saved = 0

    @property
    def slots(self) -> int:
        """How many rollouts it can hold."""
        return self._slots

    @property
    def rollouts(self) -> int:
        """How many it holds."""
        return min(self._added, self._slots)

    def __len__(self) -> int:
        """In steps."""
        return self.rollouts * self._steps

    def add(self, batch: Batch, rollouts: Sequence[int] | None = None) -> None:
        """Keeps a batch's rollouts, or only those with the given indices. The oldest make room."""
        played = batch.played
        frames = np.empty(len(played["frames"]), self._frame)
        for part in self._frame.names or ():
            frames[part] = played[part]
        rows = frames.view(np.uint8).reshape(len(frames), -1)
        for index in range(batch.actions.shape[1]) if rollouts is None else map(int, rollouts):
            stacks = np.stack([played[name][:, index] for name in _STACKS])
            used = np.union1d(stacks, 0)
            record = np.zeros(self._steps, self._columns.dtype)
            for name in COLUMNS:
                record[name] = played[name][:, index]
            record["observations"], record["next_observations"] = used.searchsorted(stacks)
            self._put(record, [self._blank, *(lz4.block.compress(rows[at]) for at in used[1:])])

    def _put(self, record: NDArray[Any], frames: list[bytes]) -> None:
        slot = self._added % self._slots
        self._columns[slot], self._frames[slot] = record, frames
        self._added += 1

    def sample(self, count: int, rng: np.random.Generator) -> Batch:
        """`count` whole rollouts, drawn with replacement."""
        return self.of_ages(self._draw(count, rng))

    def of_ages(self, ages: NDArray[np.int64]) -> Batch:
        """Whole rollouts. The newest has age 0, and the oldest `rollouts - 1`."""
        return self._gather((self._added - 1 - ages) % self._slots, np.arange(self._steps)[:, None])

    def sample_steps(self, count: int, length: int, rng: np.random.Generator) -> Batch:
        """`count` stretches of `length` steps, from any step on. One is truncated at its rollout's end."""
        slots, starts = self._draw(count, rng), rng.integers(self._steps, size=count)
        return self._gather(slots, np.minimum(starts + np.arange(length)[:, None], self._steps - 1), cut=True)

    def _draw(self, count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        if not self._added:
            raise InvalidArgument("replay is empty; add a batch before sampling")
        return rng.integers(self.rollouts, size=count)

    def _gather(self, slots: NDArray[np.int64], times: NDArray[np.int64], *, cut: bool = False) -> Batch:
        records = self._columns[slots, times]
        played = {name: np.ascontiguousarray(records[name]) for name in COLUMNS}
        if cut:
            played["truncated"] |= times == self._steps - 1
        # A key names a frame of the store. 0 is the blank one, in every rollout.
        positions = np.stack([records[name] for name in _STACKS]).astype(np.int64)
        keys, positions = np.unique(np.where(positions, slots[:, None] << 16 | positions, 0), return_inverse=True)
        data = bytearray().join(lz4.block.decompress(self._frames[key >> 16][key & 0xFFFF]) for key in keys.tolist())
        frames = np.frombuffer(data, self._frame)
        played |= {part: np.ascontiguousarray(frames[part]) for part in self._frame.names or ()}
        played["observations"], played["next_observations"] = positions
        return self._batcher.batch(played)

    def take_unsaved(self) -> Arrays:
        """The rollouts that have come since the last call, for `restore`."""
        slots = np.arange(max(self._saved, self._added - self._slots), self._added) % self._slots
        rollouts = [self._frames[slot][1:] for slot in slots.tolist()]
        frames = list(itertools.chain(*rollouts))
        self._saved = self._added
        return {
            "steps": self._columns[slots],
            "frame_counts": np.array(list(map(len, rollouts)), np.int64),
            "frame_sizes": np.array(list(map(len, frames)), np.int64),
            "frames": as_array(b"".join(frames)),
        }

    def restore(self, part: Arrays) -> None:
        """Parts come oldest first."""
        data = part["frames"].tobytes()
        frames = (data[start:end] for start, end in itertools.pairwise([0, *part["frame_sizes"].cumsum().tolist()]))
        for record, count in zip(part["steps"], part["frame_counts"].tolist(), strict=True):
            self._put(record, [self._blank, *itertools.islice(frames, count)])
        self._saved = self._added
