"""An algorithm of one's own: advantage-weighted regression (Peng et al. 2019), which imitates the better of its past.

playfield train breakout --algo examples.own_algorithm:Awr
"""

import torch
from torch import nn

from playfield_trainer.algorithms.losses import standardized, value_loss
from playfield_trainer.algorithms.returns import advantages


class Awr(nn.Module):
    gradient_steps, rollouts, largest_weight = 8, 8, 20.0

    def __init__(self, setup):
        super().__init__()
        self.settings = setup.settings
        self.network = setup.network()
        self.replay = setup.replay(capacity=4096)

    def evaluate(self, batch, stacks):
        return self.network(self.network.inputs(batch.frames, stacks))

    @torch.no_grad()
    def advantages(self, batch, values):
        values = values.view(*batch.actions.shape, 1)
        next_values = batch.next_values(values, lambda stacks: self.evaluate(batch, stacks)[1])
        return advantages(
            batch.rewards,
            values[..., 0],
            next_values[..., 0],
            batch.discounts,
            batch.truncated,
            self.settings.gae_lambda,
        ).flatten()

    def losses(self, batch, steps, rng):
        self.replay.add(batch)
        for _ in range(self.gradient_steps):
            old = self.replay.sample(self.rollouts, rng)
            logits, values = self.evaluate(old, old.observations)
            log_probs, entropy = self.network.log_probs_and_entropy(logits, old.actions.flatten())
            gains = self.advantages(old, values)
            weights = standardized(gains).exp().clamp(max=self.largest_weight)
            imitation = -(weights * log_probs).mean()
            critic = value_loss(values, values.detach() + gains[:, None])
            yield {"loss": imitation + self.settings.value_coef * critic, "entropy": entropy, "value_loss": critic}
