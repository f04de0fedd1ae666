"""One scale for a game's rewards, so that the same recipe learns rewards of any size, in their true proportions."""

import torch
from torch import Tensor, nn


class RewardScale(nn.Module):
    """The root mean square of the rewards' discounted sum, or the largest reward if that is more, as when rare."""

    largest: Tensor
    mean_square: Tensor
    count: Tensor
    carry: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("largest", "mean_square", "count", "carry"):
            self.register_buffer(name, torch.zeros((), dtype=torch.float64))

    def stored(self) -> dict[str, Tensor]:
        return {"largest": self.largest, "mean_square": self.mean_square, "count": self.count, "carry": self.carry}

    @property
    def value(self) -> float:
        """1 until a reward has come."""
        return max(float(self.mean_square.sqrt()), float(self.largest)) or 1.0

    def observe(self, rewards: Tensor, discounts: Tensor) -> None:
        """Both are `[T, B]`. Rollouts come in any order, so each sum starts from the mean of the last ones' ends."""
        sums, carry = rewards.double(), self.carry
        for step, discount in zip(sums, discounts, strict=True):
            carry = step.add_(carry) * discount
        self.carry.copy_(carry.mean())
        self.count += rewards.numel()
        self.mean_square.lerp_(sums.square().mean(), rewards.numel() / self.count)
        self.largest.clamp_(min=float(rewards.abs().max()))
