"""The plain policy gradient (Williams 1992): no critic and no baseline."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from playfield_trainer.algorithms import losses, returns
from playfield_trainer.algorithms.batch import Batch
from playfield_trainer.algorithms.objective import Setup, Terms
from playfield_trainer.config.algorithms import PolicySettings


class PolicyGradient(nn.Module):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.entropy_coef = setup.config[PolicySettings].entropy_coef
        self.network = setup.network()
        for weight in self.network.value_head.requires_grad_(False).parameters():
            nn.init.zeros_(weight)

    def stored(self) -> dict[str, nn.Module]:
        return {"network": self.network}

    def losses(self, batch: Batch, steps: int, rng: np.random.Generator) -> Iterator[Terms]:
        logits, _ = self.network(self.network.inputs(batch.frames, batch.observations))
        log_probs, entropy = self.network.log_probs_and_entropy(logits, batch.actions.flatten())
        log_ratios = log_probs.detach().view_as(batch.log_probs) - batch.log_probs
        # A value of zero everywhere turns advantages into plain returns.
        zeros = torch.zeros_like(batch.rewards)
        gains = returns.advantages(batch.rewards, zeros, zeros, batch.discounts, batch.truncated, 1.0, log_ratios.exp())

        policy_loss = losses.policy_gradient_loss(log_probs, gains.flatten())
        yield {
            "loss": policy_loss - self.entropy_coef * entropy,
            "entropy": entropy,
            "kl": losses.approximate_kl(log_ratios),
            "policy_loss": policy_loss,
        }
