"""The critic that PPO, A2C and A3C share: advantages and value targets, with RND's beside the game's if it is on."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from playfield_trainer.algorithms import losses, returns
from playfield_trainer.algorithms.batch import Batch
from playfield_trainer.algorithms.objective import Setup
from playfield_trainer.algorithms.rnd import BonusScale, Rnd
from playfield_trainer.config.algorithms import CriticSettings, RndCriticSettings


class Estimates(NamedTuple):
    advantages: Tensor
    """`[N]`, in the order of the batch's flattened steps."""
    targets: Tensor
    """`[N, heads]`."""
    figures: dict[str, Tensor]


class Critic(nn.Module):
    """It makes the network, whose value head has a second output for RND."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.settings = setup.config[CriticSettings]
        self.network = setup.network(values=2 if setup.config.run.rnd else 1)
        self.rnd = None
        if setup.config.run.rnd:
            self._rnd_gamma = setup.config[RndCriticSettings].rnd_gamma
            self.rnd = Rnd(setup, BonusScale(self._rnd_gamma))

    def stored(self) -> dict[str, nn.Module | None]:
        return {"network": self.network, "rnd": self.rnd}

    @torch.no_grad()
    def estimate(self, batch: Batch, values: Tensor, ratios: Tensor | None, rng: np.random.Generator) -> Estimates:
        """`values` is `[N, heads]`. With `ratios`, `[N]`, V-trace corrects for the lag."""
        network, shape = self.network, (*batch.actions.shape, -1)
        values = values.view(shape)
        next_values = batch.next_values(values, lambda stacks: network(network.inputs(batch.frames, stacks))[1])

        rewards, discounts, weights = [batch.rewards], [batch.discounts], [1.0]
        if self.rnd:
            rewards.append(self.rnd.bonuses(batch, rng))
            # Curiosity outlasts a game, so that dying is not what keeps the agent from exploring.
            discounts.append(torch.full_like(batch.discounts, self._rnd_gamma))
            weights.append(self.rnd.settings.rnd_coef)
        by_head = returns.advantages(
            torch.stack(rewards, -1),
            values,
            next_values,
            torch.stack(discounts, -1),
            batch.truncated[..., None],
            self.settings.gae_lambda,
            None if ratios is None else ratios.view(shape),
        ).flatten(0, 1)

        advantages = by_head @ by_head.new_tensor(weights)
        if self.settings.normalize_advantages:
            floor = 0.0 if batch.rewards.any() else self.settings.advantage_floor
            advantages = losses.standardized(advantages, floor)
        targets = values.flatten(0, 1) + by_head
        explained = 1 - by_head[:, 0].var(correction=0) / (targets[:, 0].var(correction=0) + 1e-8)
        figures = {"explained_variance": explained}
        if self.rnd:
            spreads = by_head.std(0, correction=0) * by_head.new_tensor(weights)
            figures |= {**self.rnd.figures, "intrinsic_share": spreads[1] / (spreads.sum() + 1e-12)}
        return Estimates(advantages, targets, figures)

    def terms(self, value_loss: Tensor, estimates: Estimates, rows: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Its share of the loss on these rows, and its figures to log."""
        loss = self.settings.value_coef * value_loss
        figures = {"value_loss": value_loss, **estimates.figures}
        if self.rnd:
            figures["rnd_loss"] = self.rnd.loss(rows)
            loss = loss + figures["rnd_loss"]
        return loss, figures
