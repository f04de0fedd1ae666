"""Proximal policy optimisation (Schulman et al. 2017)."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from playfield_trainer.algorithms import losses
from playfield_trainer.algorithms.batch import Batch
from playfield_trainer.algorithms.critic import Critic
from playfield_trainer.algorithms.objective import Setup, Terms
from playfield_trainer.config.algorithms import PolicySettings, PpoSettings


class Ppo(nn.Module):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.settings, self.entropy_coef = setup.config[PpoSettings], setup.config[PolicySettings].entropy_coef
        self.critic = Critic(setup)
        self.network = self.critic.network

    def stored(self) -> dict[str, nn.Module | None]:
        return self.critic.stored()

    def _minibatches(self, steps: int, rng: np.random.Generator) -> Iterator[Tensor]:
        for _ in range(self.settings.epochs):
            yield from torch.from_numpy(rng.permutation(steps)).tensor_split(math.ceil(steps / self.settings.minibatch))

    def losses(self, batch: Batch, steps: int, rng: np.random.Generator) -> Iterator[Terms]:
        clip = self.settings.clip
        inputs = self.network.inputs(batch.frames, batch.observations)
        actions, played_log_probs = batch.actions.flatten(), batch.log_probs.flatten()
        if batch.values is None or self.critic.rnd:
            with torch.no_grad():
                played_values = self.network(inputs)[1]
        else:
            # The values recorded in play save a pass. RND's second value is not among them.
            played_values = batch.values.view(-1, 1)
        # The clipped ratio is its own correction for lag.
        estimates = self.critic.estimate(batch, played_values, None, rng)

        for rows in self._minibatches(len(actions), rng):
            rows = rows.to(actions.device)
            logits, values = self.network(inputs[rows])
            log_probs, entropy = self.network.log_probs_and_entropy(logits, actions[rows])
            log_ratios = log_probs - played_log_probs[rows]
            ratios, advantages, targets = log_ratios.exp(), estimates.advantages[rows], estimates.targets[rows]
            if self.settings.normalize_minibatches:
                advantages = losses.standardized(advantages)
            policy_loss = losses.clipped_surrogate_loss(ratios, advantages, clip)
            if self.settings.clip_values and clip:
                value_loss = losses.clipped_value_loss(values, played_values[rows], targets, clip)
            else:
                value_loss = losses.value_loss(values, targets)
            critic_loss, figures = self.critic.terms(value_loss, estimates, rows)
            yield {
                "loss": policy_loss - self.entropy_coef * entropy + critic_loss,
                "entropy": entropy,
                "kl": losses.approximate_kl(log_ratios),
                "policy_loss": policy_loss,
                "clip_fraction": ((ratios - 1).abs() > (clip or math.inf)).float().mean(),
                **figures,
            }
