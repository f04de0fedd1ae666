"""DQN (Mnih et al. 2015), with double Q-learning, n-step returns and dueling heads as settings."""

import copy
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from playfield_trainer.algorithms.action_values import EpsilonGreedy, WarmUp
from playfield_trainer.algorithms.batch import Batch
from playfield_trainer.algorithms.losses import q_learning_loss
from playfield_trainer.algorithms.objective import Setup, Terms
from playfield_trainer.algorithms.q_lambda import QLambda
from playfield_trainer.algorithms.returns import n_step_sums
from playfield_trainer.algorithms.rnd import RndRewards
from playfield_trainer.config.algorithms import DqnSettings, TargetSettings
from playfield_trainer.models.branches import masked


def either(setup: Setup) -> nn.Module:
    return Dqn(setup) if setup.config[DqnSettings].target_network else QLambda(setup)


class _Dueling(EpsilonGreedy):
    def q_values(self, outputs: Tensor, values: Tensor) -> Tensor:
        return self.branches.centred(outputs) + values


class Dqn(nn.Module):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.settings, self.targets = setup.config[DqnSettings], setup.config[TargetSettings]
        self.network = setup.network()
        self.network.value_head.requires_grad_(self.targets.dueling)
        self.target = copy.deepcopy(self.network).requires_grad_(False)
        self.head = (_Dueling if self.targets.dueling else EpsilonGreedy)(self.settings, self.network.branches)
        self.replay = setup.replay(self.settings.replay_capacity)
        self._warm_up = WarmUp(self.settings, self.replay)
        self.rnd = RndRewards(setup) if setup.config.run.rnd else None

    def stored(self) -> dict[str, nn.Module | None]:
        return {"network": self.network, "target": self.target, "rnd": self.rnd}

    def losses(self, batch: Batch, steps: int, rng: np.random.Generator) -> Iterator[Terms]:
        """Stores the batch, then yields a loss for each gradient step that the replay ratio has made due."""
        settings, interval, after = self.settings, self.targets.target_interval, steps + batch.actions.numel()
        self.replay.add(batch)
        if after // interval > steps // interval:
            self.target.load_state_dict(self.network.state_dict())
        if not self._warm_up.is_over(batch.done):
            return
        per_step = settings.replay_ratio / settings.replay_batch
        for _ in range(int(steps * per_step), int(after * per_step)):
            sample = self.replay.sample_steps(settings.replay_batch, self.targets.n_step, rng)
            if self.rnd:
                first_steps = torch.arange(settings.replay_batch, device=sample.actions.device)
                yield self.rnd.added_to(self._terms(self.rnd.rewarded(sample, rng)), first_steps)
            else:
                yield self._terms(sample)

    def _terms(self, sample: Batch) -> Terms:
        """Of the first step of each stretch."""
        network, head = self.network, self.head
        sums, factors, last = (
            part[0] for part in n_step_sums(sample.rewards, sample.discounts, sample.truncated, self.targets.n_step)
        )
        with torch.no_grad():
            led_to = network.inputs(sample.frames, sample.next_observations[last, torch.arange(len(last))])
            next_q = head.q_values(*self.target.heads(self.target.features(led_to)))
            # Double Q-learning (van Hasselt et al. 2016).
            selector = head.q_values(*network.heads(network.features(led_to))) if self.targets.double_q else next_q
            next_values = next_q.gather(1, network.branches.best_columns(masked(selector, led_to.legal))).mean(1)
        q = head.q_values(*network.heads(network.features(network.inputs(sample.frames, sample.observations[0]))))
        chosen = q.gather(1, network.branches.columns(sample.actions[0]))
        return {"loss": q_learning_loss(chosen, sums, factors, next_values), "q_value": chosen.detach().mean()}
