"""The rollouts of one update, side by side."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from playfield.data.rollout import COLUMNS, Rollout
from playfield_trainer.algorithms.rewards import RewardScale
from playfield_trainer.config.settings import LearnSettings

Steps = Mapping[str, NDArray[Any]]
"""Rollouts as they were played: `frames`, and `[T, B, ...]` arrays for the positions of stacks and for each column."""


def side_by_side(rollouts: Sequence[Rollout]) -> Steps:
    # Frame 0 is the zeros that pad a new game's stack.
    frames = [np.zeros_like(rollouts[0].frames[:1]), *(rollout.frames for rollout in rollouts)]
    offsets = np.cumsum([len(part) for part in frames[:-1]])
    positions = np.stack([rollout.stacks() for rollout in rollouts], axis=2)
    observations, next_observations = np.where(positions < 0, 0, positions + offsets[:, None])
    return {
        "frames": np.concatenate(frames),
        "observations": observations,
        "next_observations": next_observations,
        **{name: np.stack([getattr(rollout, name) for rollout in rollouts], axis=1) for name in COLUMNS},
    }


@dataclass(frozen=True)
class Batch:
    """On the learner's device, and `[T, B]` unless said: time first, then rollouts."""

    frames: Tensor
    """uint8 `[frames, height, width]`, or with a last axis of channels. Each frame is here once."""
    observations: Tensor
    """`[T, B, stack]` positions in `frames`."""
    next_observations: Tensor
    """The same, of what each action led to."""
    actions: Tensor
    log_probs: Tensor
    """Of the actions, when they were played."""
    values: Tensor | None
    """As they were played. None where rewards are scaled, since the scale has moved since."""
    rewards: Tensor
    """Clipped or scaled, as the settings say."""
    discounts: Tensor
    """Gamma, or 0 where the step ends the return."""
    truncated: Tensor
    played: Steps
    """What it was made from."""
    done: float
    """The share of the run that is over, in whatever its length is measured. Schedules follow this."""

    def sample_frames(self, rng: np.random.Generator, count: int = 64) -> Tensor:
        """Enough frames to keep pixel statistics current, at a small share of the cost of all."""
        newest = self.next_observations[..., -1].flatten()
        return self.frames[newest[rng.permutation(len(newest))[:count]]]

    def next_values(self, values: Tensor, evaluate: Callable[[Tensor], Tensor]) -> Tensor:
        """The values of `next_observations`, from the `[T, B, heads]` of `observations`.

        Only a last or a truncated step leads elsewhere than to the next row. `evaluate` gets their stacks.
        """
        edges = self.truncated.clone()
        edges[-1] = True
        next_values = values.roll(-1, 0)
        next_values[edges] = evaluate(self.next_observations[edges])
        return next_values


class Batcher:
    """Decides what rewards are worth and what ends a return. Clients only say what happened."""

    def __init__(self, settings: LearnSettings, device: torch.device) -> None:
        self._settings, self._device = settings, device
        self.done = 0.0
        self.scale = RewardScale() if settings.scale_rewards and not settings.clip_rewards else None

    def _discounts(self, played: Steps) -> Tensor:
        ends = played["terminated"] | (played["life_lost"] & self._settings.life_ends_return)
        return self._settings.gamma * torch.from_numpy(~ends)

    def observe(self, played: Steps) -> None:
        """Call it once for each batch that is new."""
        if self.scale:
            self.scale.observe(
                torch.from_numpy(played["rewards"]), self._discounts(played) * ~torch.from_numpy(played["truncated"])
            )

    def batch(self, played: Steps) -> Batch:
        def tensor(name: str) -> Tensor:
            return torch.from_numpy(played[name]).to(self._device)

        rewards = tensor("rewards").sign() if self._settings.clip_rewards else tensor("rewards")
        return Batch(
            frames=tensor("frames"),
            observations=tensor("observations"),
            next_observations=tensor("next_observations"),
            actions=tensor("actions"),
            log_probs=tensor("log_probs"),
            values=None if self.scale else tensor("values"),
            rewards=(rewards.double() / self.scale.value).float() if self.scale else rewards,
            discounts=self._discounts(played).to(self._device),
            truncated=tensor("truncated"),
            played=played,
            done=self.done,
        )
