"""PPO, A2C, A3C and the plain policy gradient. They differ only in which groups of settings they have."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from playfield.spec import GameSpec
from playfield_trainer.algorithms import losses, returns
from playfield_trainer.algorithms.batch import Batch
from playfield_trainer.algorithms.rnd import Rnd
from playfield_trainer.config.resolve import Config
from playfield_trainer.models.inputs import select_rows
from playfield_trainer.models.networks import Network


class PolicyObjective(nn.Module):
    def __init__(self, game: GameSpec, config: Config, dtype: torch.dtype) -> None:
        super().__init__()
        assert config.policy
        self.policy, self.critic, self.ppo = config.policy, config.critic, config.ppo
        self.network = Network(game, config.learn, dtype, values=2 if config.rnd else 1)
        self.rnd = Rnd(game, config.learn.network, config.rnd, dtype) if config.rnd else None
        if not self.critic:
            # A value of zero everywhere turns advantages into plain returns.
            nn.init.zeros_(self.network.value_head.requires_grad_(False).weight)

    def losses(self, batch: Batch, steps: int, rng: np.random.Generator) -> Iterator[dict[str, Tensor]]:
        """Yields one `loss`, with figures to log, for each gradient step on this batch."""
        device = self.network.action_head.weight.device
        frames = batch.frames.to(device)
        inputs = self.network.inputs(frames, batch.observations.flatten(0, 1))
        actions, played = batch.actions.to(device).view(-1, 1), batch.log_probs.to(device).flatten()

        if self.ppo and not self.rnd:
            # The values recorded in play save a pass. RND's second value is not among them.
            values = batch.values.to(device).view(-1, 1)
        else:
            # With one gradient step a batch, this pass serves for the advantages and for the gradient.
            with torch.set_grad_enabled(not self.ppo):
                logits, values = self.network(inputs)
        with torch.no_grad():
            # PPO's clipped ratio is its own correction for lag.
            ratios = None if self.ppo else (logits.log_softmax(1).gather(1, actions)[:, 0] - played).exp()
            advantages, targets = self._estimate(batch, frames, values.detach(), ratios, rng)
            explained = 1 - (targets - values)[:, 0].var(correction=0) / (targets[:, 0].var(correction=0) + 1e-8)

        for _ in range(self.ppo.epochs if self.ppo else 1):
            order = torch.from_numpy(rng.permutation(len(actions))).to(device)
            for rows in order.tensor_split(math.ceil(len(order) / self.ppo.minibatch) if self.ppo else 1):
                row_logits, row_values = (
                    self.network(select_rows(inputs, rows)) if self.ppo else (logits[rows], values[rows])
                )
                log_policy = row_logits.log_softmax(1)
                log_probs = log_policy.gather(1, actions[rows])[:, 0]
                log_ratios = log_probs - played[rows]
                ratios = log_ratios.exp()
                terms = {
                    "entropy": losses.entropy(log_policy),
                    "kl": (ratios - 1 - log_ratios).detach().mean(),
                }
                if self.ppo:
                    terms["policy_loss"] = losses.clipped_surrogate_loss(ratios, advantages[rows], self.ppo.clip)
                    terms["clip_fraction"] = ((ratios - 1).abs() > (self.ppo.clip or math.inf)).float().mean()
                else:
                    terms["policy_loss"] = losses.policy_gradient_loss(log_probs, advantages[rows])
                loss = terms["policy_loss"] - self.policy.entropy_coef * terms["entropy"]
                if self.critic:
                    terms["value_loss"] = losses.value_loss(row_values, targets[rows])
                    terms["explained_variance"] = explained
                    loss = loss + self.critic.value_coef * terms["value_loss"]
                if self.rnd:
                    terms["rnd_loss"] = self.rnd.loss(rows)
                    loss = loss + terms["rnd_loss"]
                yield {"loss": loss, **terms}

    def _estimate(
        self, batch: Batch, frames: Tensor, values: Tensor, ratios: Tensor | None, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Advantages `[N]` and value targets `[N, heads]`. The recursion over time is quicker on the CPU."""
        device, shape = values.device, (*batch.actions.shape, -1)
        values = values.cpu().view(shape)
        next_values = values.roll(-1, 0)
        # Only these steps lead to an observation that is not the next row of the batch.
        edges = batch.truncated.clone()
        edges[-1] = True
        needed, stacks = batch.next_observations[edges].unique(return_inverse=True)
        next_values[edges] = self.network(self.network.inputs(frames[needed], stacks))[1].cpu()

        rewards, discounts, weights = [batch.rewards], [batch.discounts], [1.0]
        if self.rnd:
            rewards.append(self.rnd.bonuses(batch, frames, rng).cpu())
            # Curiosity outlasts a game, so that dying is not what keeps the agent from exploring.
            discounts.append(torch.full_like(batch.discounts, self.rnd.settings.rnd_gamma))
            weights.append(self.rnd.settings.rnd_coef)
        by_head = returns.advantages(
            torch.stack(rewards, -1),
            values,
            next_values,
            torch.stack(discounts, -1),
            batch.truncated[..., None],
            self.critic.gae_lambda if self.critic else 1.0,
            None if ratios is None else ratios.cpu().view(shape),
        )
        advantages = (by_head @ torch.tensor(weights)).flatten()
        if self.critic and self.critic.normalize_advantages:
            advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)
        return advantages.to(device), (values + by_head).flatten(0, 1).to(device)
