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

    other_and_best: Tensor
    log_epsilon: Tensor

    def __init__(self, settings: DqnSettings, branches: Branches) -> None:
        super().__init__()
        self.settings, self.branches = settings, branches
        self.register_buffer("other_and_best", torch.zeros(2, sum(branches.sizes)))
        self.register_buffer("log_epsilon", torch.zeros(()))

    def prepare(self, steps: int, exploring: bool) -> None:
        settings, counts = self.settings, self.branches.counts
        scheduled = 1 - (1 - settings.epsilon_final) * min(1, steps / settings.epsilon_steps)
        # Kept off 0, whose logarithm is infinite, and off 1, which would hide the greedy action.
        epsilon = min(max(scheduled if exploring else settings.epsilon_eval, 1e-8), 0.999)
        other = epsilon / counts.repeat_interleave(counts)
        self.other_and_best.copy_(torch.stack([other, 1 - epsilon + other]).log())
        self.log_epsilon.fill_(epsilon).log_()

    def q_values(self, outputs: Tensor, values: Tensor) -> Tensor:
        return outputs

    def forward(self, outputs: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        q = self.q_values(outputs, values)
        parts = list(zip(self.branches.split(q), self.branches.sizes, strict=True))
        if self.settings.rank_actions:
            # A mask is applied after the policy file. It may strike out the best action, so all must stay in order.
            ranks = [part.sort(descending=True).indices.sort().indices for part, _ in parts]
            logits = torch.cat(ranks, 1).float() * self.log_epsilon
        else:
            is_best = [part.argmax(1, keepdim=True) == torch.arange(size, device=q.device) for part, size in parts]
            logits = torch.where(torch.cat(is_best, 1), self.other_and_best[1], self.other_and_best[0])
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
