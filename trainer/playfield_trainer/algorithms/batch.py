"""The rollouts of one update, side by side."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from playfield.data.rollout import COLUMNS, Rollout
from playfield_trainer.algorithms.rewards import RewardScale
from playfield_trainer.config.settings import LearnSettings
from playfield_trainer.models.inputs import Frames

Steps = Mapping[str, NDArray[Any]]
"""Rollouts as they were played: the parts of their frames, and `[T, B, ...]` arrays for stacks and for each column."""

_BLANK = {"frames": 0, "features": 0, "legal": True}
"""Frame 0, which pads a new game's stack, by the parts that a game's frames may have."""


def side_by_side(rollouts: Sequence[Rollout]) -> Steps:
    frames = {
        part: np.concatenate([np.full_like(first[:1], blank), *(getattr(rollout, part) for rollout in rollouts)])
        for part, blank in _BLANK.items()
        if (first := getattr(rollouts[0], part)) is not None
    }
    offsets = np.cumsum([1, *(len(rollout.frames) for rollout in rollouts[:-1])])
    positions = np.stack([rollout.stacks() for rollout in rollouts], axis=2)
    observations, next_observations = np.where(positions < 0, 0, positions + offsets[:, None])
    return {
        **frames,
        "observations": observations,
        "next_observations": next_observations,
        **{name: np.stack([getattr(rollout, name) for rollout in rollouts], axis=1) for name in COLUMNS},
    }


@dataclass(frozen=True)
class Batch:
    """On the learner's device, and `[T, B]` unless said: time first, then rollouts."""

    frames: Frames
    """Each frame is here once."""
    observations: Tensor
    """`[T, B, stack]` positions in `frames`."""
    next_observations: Tensor
    """The same, of what each action led to."""
    actions: Tensor
    """With branches, the number of each step's combination."""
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

    def sample_frames(self, rng: np.random.Generator, count: int = 64) -> Frames:
        """Enough frames to keep pixel statistics current, at a small share of the cost of all."""
        newest = self.next_observations[..., -1].flatten()
        sample = self.frames[newest[rng.permutation(len(newest))[:count]]]
        return sample if sample.features is None else replace(sample, features=self.frames[newest].features)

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

    def _gamma(self) -> float:
        """A short horizon is learned sooner. It grows by a steady factor, until half of the run is over."""
        first, last = self._settings.gamma_start, self._settings.gamma
        if not 0 < first < last or self.done >= 0.5:
            return last
        return float(1 - (1 - first) * ((1 - last) / (1 - first)) ** (2 * self.done))

    def _discounts(self, played: Steps) -> Tensor:
        ends = played["terminated"] | (played["life_lost"] & self._settings.life_ends_return)
        return self._gamma() * torch.from_numpy(~ends)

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
            frames=Frames(tensor("frames"), **{part: tensor(part) for part in ("features", "legal") if part in played}),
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
