"""What both kinds of DQN share: from a network's outputs to action values, and from those to a policy."""

import logging

import torch
from torch import Tensor, nn

from playfield_trainer.algorithms.replay import Replay
from playfield_trainer.config.algorithms import DqnSettings
from playfield_trainer.models.branches import Branches

log = logging.getLogger(__name__)


class EpsilonGreedy(nn.Module):
    """Logits whose softmax is the epsilon-greedy choice in each branch, and the best action's value."""

    epsilon: Tensor
    uniform: Tensor

    def __init__(self, settings: DqnSettings, branches: Branches) -> None:
        super().__init__()
        self.settings, self.branches = settings, branches
        self.register_buffer("epsilon", torch.ones(()))
        self.register_buffer("uniform", 1 / branches.counts.repeat_interleave(branches.counts))

    def prepare(self, steps: int, exploring: bool) -> None:
        settings = self.settings
        scheduled = 1 - (1 - settings.epsilon_final) * min(1, steps / settings.epsilon_steps)
        # Kept off 0, whose logarithm is infinite, and off 1, which would hide the greedy action.
        self.epsilon.fill_(min(max(scheduled if exploring else settings.epsilon_eval, 1e-8), 0.999))

    def q_values(self, outputs: Tensor, values: Tensor) -> Tensor:
        return outputs

    def preferred(self, outputs: Tensor, q: Tensor) -> Tensor:
        """The chances of one branch's actions, when the choice is not a random one."""
        return (q.argmax(1, keepdim=True) == torch.arange(q.shape[1], device=q.device)).float()

    def forward(self, outputs: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        q, split = self.q_values(outputs, values), self.branches.split
        if self.settings.rank_actions:
            # A mask is applied after the policy file. It may strike out the best action, so all must stay in order.
            ranks = [part.sort(descending=True).indices.sort().indices for part in split(q)]
            logits = torch.cat(ranks, 1).float() * self.epsilon.log()
        else:
            preferred = torch.cat(list(map(self.preferred, split(outputs), split(q))), 1)
            logits = (self.epsilon * self.uniform + (1 - self.epsilon) * preferred).log()
        return logits, self.branches.best(q)


class WarmUp:
    """Learning waits for `replay_start` steps, unless the run would be over by then."""

    def __init__(self, settings: DqnSettings, replay: Replay) -> None:
        self._needed, self._replay = settings.replay_start, replay

    def is_over(self, done: float) -> bool:
        """`done` is the share of the run that is over."""
        if len(self._replay) < self._needed and done >= 0.5:
            self._needed = len(self._replay)
            log.warning("half the run is over before replay_start, so learning starts at %s steps", f"{self._needed:,}")
        return len(self._replay) >= self._needed
