"""DQN's replay memory."""

from collections import OrderedDict
from typing import NamedTuple

import lz4.block
import numpy as np
import torch
from torch import Tensor

from playfield_trainer.algorithms.batch import Batch
from playfield_trainer.algorithms.returns import n_step_sums

# A rollout's leading stack repeats the end of that emulator's last one, which came this recently.
_RECENT_FRAMES = 50_000


class Transitions(NamedTuple):
    frames: Tensor
    observations: Tensor
    """`[N, stack]` positions in `frames`."""
    actions: Tensor
    sums: Tensor
    factors: Tensor
    """The target is sums + factors * the value of `bootstraps`."""
    bootstraps: Tensor


class Replay:
    """A ring of n-step transitions. They refer to shared LZ4 frames, and a frame is freed with its last transition."""

    def __init__(self, capacity: int, observation_shape: tuple[int, ...], n_step: int) -> None:
        stack, *self._frame_shape = observation_shape
        self._capacity, self._n_step, self._added = capacity, n_step, 0
        self._frames = np.empty((capacity, 2, stack), object)
        self._actions = np.empty(capacity, np.int64)
        self._targets = np.empty((capacity, 2), np.float32)
        self._recent: OrderedDict[bytes, bytes] = OrderedDict()

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    def _share(self, frame: bytes) -> bytes:
        shared = self._recent.setdefault(frame, frame)
        self._recent.move_to_end(frame)
        if len(self._recent) > min(_RECENT_FRAMES, self._capacity):
            self._recent.popitem(last=False)
        return shared

    def add(self, batch: Batch) -> None:
        frames = np.array([self._share(lz4.block.compress(frame)) for frame in batch.frames.numpy()], object)
        sums, factors, last = n_step_sums(batch.rewards, batch.discounts, batch.truncated, self._n_step)
        bootstraps = batch.next_observations.take_along_dim(last[..., None], 0)
        slots = (self._added + np.arange(sums.numel())) % self._capacity
        self._frames[slots] = frames[torch.stack([batch.observations, bootstraps], 2).flatten(0, 1).numpy()]
        self._actions[slots] = batch.actions.flatten()
        self._targets[slots] = torch.stack([sums, factors], -1).flatten(0, 1)
        self._added += len(slots)

    def sample(self, count: int, rng: np.random.Generator) -> Transitions:
        slots = rng.integers(len(self), size=count)
        distinct: dict[bytes, int] = {}
        positions = [distinct.setdefault(frame, len(distinct)) for frame in self._frames[slots].flat]
        pixels = bytearray().join(map(lz4.block.decompress, distinct))
        frames = torch.frombuffer(pixels, dtype=torch.uint8).view(-1, *self._frame_shape)
        observations, bootstraps = torch.tensor(positions).view(count, 2, -1).unbind(1)
        sums, factors = torch.from_numpy(self._targets[slots]).unbind(1)
        return Transitions(frames, observations, torch.from_numpy(self._actions[slots]), sums, factors, bootstraps)
