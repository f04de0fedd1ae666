"""A2C and A3C (Mnih et al. 2016), with V-trace for the lag. They differ only in their presets."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from playfield_trainer.algorithms import losses
from playfield_trainer.algorithms.batch import Batch
from playfield_trainer.algorithms.critic import Critic
from playfield_trainer.algorithms.objective import Setup, Terms
from playfield_trainer.config.algorithms import PolicySettings


class ActorCritic(nn.Module):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.entropy_coef = setup.config[PolicySettings].entropy_coef
        self.critic = Critic(setup)
        self.network = self.critic.network

    def stored(self) -> dict[str, nn.Module | None]:
        return self.critic.stored()

    def losses(self, batch: Batch, steps: int, rng: np.random.Generator) -> Iterator[Terms]:
        logits, values = self.network(self.network.inputs(batch.frames, batch.observations))
        log_probs, entropy = self.network.log_probs_and_entropy(logits, batch.actions.flatten())
        log_ratios = log_probs.detach() - batch.log_probs.flatten()
        estimates = self.critic.estimate(batch, values.detach(), log_ratios.exp(), rng)

        policy_loss = losses.policy_gradient_loss(log_probs, estimates.advantages)
        rows = torch.from_numpy(rng.permutation(len(values))).to(values.device)
        critic_loss, figures = self.critic.terms(losses.value_loss(values, estimates.targets), estimates, rows)
        yield {
            "loss": policy_loss - self.entropy_coef * entropy + critic_loss,
            "entropy": entropy,
            "kl": losses.approximate_kl(log_ratios),
            "policy_loss": policy_loss,
            **figures,
        }
