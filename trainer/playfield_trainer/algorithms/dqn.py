"""DQN (Mnih et al. 2015), with double Q-learning, n-step returns and dueling heads as settings."""

import copy
import logging
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from playfield_trainer.algorithms.batch import Batch
from playfield_trainer.algorithms.losses import q_learning_loss
from playfield_trainer.algorithms.objective import Setup, Terms
from playfield_trainer.algorithms.returns import n_step_sums
from playfield_trainer.config.algorithms import DqnSettings

log = logging.getLogger(__name__)


class EpsilonGreedy(nn.Module):
    """Logits whose softmax is the epsilon-greedy choice, and the best action's value."""

    other_and_best: Tensor

    def __init__(self, settings: DqnSettings, actions: int) -> None:
        super().__init__()
        self.settings, self._actions = settings, actions
        self.register_buffer("other_and_best", torch.zeros(2))

    def prepare(self, steps: int, exploring: bool) -> None:
        settings = self.settings
        scheduled = 1 - (1 - settings.epsilon_final) * min(1, steps / settings.epsilon_steps)
        # Kept off 0, whose logarithm is infinite, and off 1, which would hide the greedy action.
        epsilon = min(max(scheduled if exploring else settings.epsilon_eval, 1e-8), 0.999)
        self.other_and_best.copy_((torch.tensor([0, 1 - epsilon]) + epsilon / self._actions).log())

    def q_values(self, outputs: Tensor, values: Tensor) -> Tensor:
        return outputs - outputs.mean(1, keepdim=True) + values if self.settings.dueling else outputs

    def forward(self, outputs: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        is_best = outputs.argmax(1, keepdim=True) == torch.arange(self._actions, device=outputs.device)
        return self.other_and_best[is_best.long()], self.q_values(outputs, values).amax(1, keepdim=True)


class Dqn(nn.Module):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.settings, self._run_steps = setup.config[DqnSettings], setup.config.run.steps
        self.network = setup.network()
        self.network.value_head.requires_grad_(self.settings.dueling)
        self.target = copy.deepcopy(self.network).requires_grad_(False)
        self.head = EpsilonGreedy(self.settings, len(setup.game.actions))
        self.replay = setup.replay(self.settings.replay_capacity)
        self._replay_start: int | None = None

    def stored(self) -> dict[str, nn.Module]:
        return {"network": self.network, "target": self.target}

    def _steps_to_gather(self, steps: int) -> int:
        reachable = len(self.replay) + self._run_steps - steps
        if reachable > self.settings.replay_start:
            return self.settings.replay_start
        log.warning(
            "the run would end before replay_start, so learning starts at %s steps of replay", f"{reachable // 2:,}"
        )
        return reachable // 2

    def losses(self, batch: Batch, steps: int, rng: np.random.Generator) -> Iterator[Terms]:
        """Stores the batch, then yields a loss for each gradient step that the replay ratio has made due."""
        settings, after = self.settings, steps + batch.actions.numel()
        if self._replay_start is None:
            self._replay_start = self._steps_to_gather(steps)
        self.replay.add(batch)
        if after // settings.target_interval > steps // settings.target_interval:
            self.target.load_state_dict(self.network.state_dict())
        if len(self.replay) < self._replay_start:
            return
        per_step = settings.replay_ratio / settings.replay_batch
        for _ in range(int(steps * per_step), int(after * per_step)):
            yield self._terms(self.replay.sample_steps(settings.replay_batch, settings.n_step, rng))

    def _terms(self, sample: Batch) -> Terms:
        """Of the first step of each stretch."""
        sums, factors, last = (
            part[0] for part in n_step_sums(sample.rewards, sample.discounts, sample.truncated, self.settings.n_step)
        )
        bootstraps = sample.next_observations[last, torch.arange(len(last))]
        inputs, next_inputs = self.network.inputs(sample.frames, torch.cat([sample.observations[0], bootstraps])).chunk(
            2
        )
        with torch.no_grad():
            next_q = self.head.q_values(*self.target(next_inputs))
            selector = self.head.q_values(*self.network(next_inputs)) if self.settings.double_q else next_q
        chosen = self.head.q_values(*self.network(inputs)).gather(1, sample.actions[0, :, None])[:, 0]
        return {"loss": q_learning_loss(chosen, sums, factors, next_q, selector), "q_value": chosen.detach().mean()}
