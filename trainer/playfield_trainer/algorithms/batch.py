"""The rollouts of one update, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from playfield.data.rollout import Rollout
from playfield_trainer.config.settings import LearnSettings


@dataclass(frozen=True)
class Batch:
    """All on the CPU, and `[T, B]` unless said."""

    frames: Tensor
    """uint8 `[frames, height, width]`, or with a last axis of 3. Each frame is here once."""
    observations: Tensor
    """`[T, B, stack]` positions in `frames`."""
    next_observations: Tensor
    actions: Tensor
    log_probs: Tensor
    values: Tensor
    rewards: Tensor
    discounts: Tensor
    truncated: Tensor

    @classmethod
    def of(cls, rollouts: Sequence[Rollout], settings: LearnSettings) -> Self:
        def column(name: str) -> Tensor:
            return torch.from_numpy(np.stack([getattr(rollout, name) for rollout in rollouts], axis=1))

        # Frame 0 is the zeros that pad a new game's stack.
        frames = [np.zeros_like(rollouts[0].frames[:1]), *(rollout.frames for rollout in rollouts)]
        offsets = np.cumsum([len(part) for part in frames[:-1]])
        positions = np.stack([rollout.stacks() for rollout in rollouts], axis=2)
        observations, next_observations = torch.from_numpy(np.where(positions < 0, 0, positions + offsets[:, None]))
        ends = column("terminated") | (column("life_lost") & settings.life_ends_return)
        return cls(
            frames=torch.from_numpy(np.concatenate(frames)),
            observations=observations,
            next_observations=next_observations,
            actions=column("actions"),
            log_probs=column("log_probs"),
            values=column("values"),
            rewards=column("rewards").sign() if settings.clip_rewards else column("rewards"),
            discounts=settings.gamma * ~ends,
            truncated=column("truncated"),
        )

    def sample_frames(self, rng: np.random.Generator, count: int = 64) -> Tensor:
        """Enough frames to keep pixel statistics current, at a small share of the cost of all."""
        newest = self.next_observations[..., -1].flatten()
        return self.frames[newest[rng.permutation(len(newest))[:count]]]
