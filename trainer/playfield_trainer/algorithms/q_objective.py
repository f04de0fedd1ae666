"""DQN (Mnih et al. 2015), with double Q-learning, n-step returns and dueling heads as settings."""

import copy
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from playfield.spec import GameSpec
from playfield_trainer.algorithms.batch import Batch
from playfield_trainer.algorithms.losses import q_learning_loss
from playfield_trainer.algorithms.replay import Replay
from playfield_trainer.config.resolve import Config
from playfield_trainer.models.networks import Network


class QObjective(nn.Module):
    def __init__(self, game: GameSpec, config: Config, dtype: torch.dtype) -> None:
        super().__init__()
        assert config.dqn
        self.settings = config.dqn
        self.network = Network(game, config.learn, dtype)
        self.network.value_head.requires_grad_(self.settings.dueling)
        self.target = copy.deepcopy(self.network).requires_grad_(False)
        self.replay = Replay(self.settings.replay_capacity, game.observation_shape, self.settings.n_step)

    def epsilon(self, steps: int) -> float:
        return 1 - (1 - self.settings.epsilon_final) * min(1, steps / self.settings.epsilon_steps)

    def q_values(self, network: Network, inputs: Tensor) -> Tensor:
        outputs, values = network(inputs)
        q: Tensor = outputs - outputs.mean(1, keepdim=True) + values if self.settings.dueling else outputs
        return q

    def losses(self, batch: Batch, steps: int, rng: np.random.Generator) -> Iterator[dict[str, Tensor]]:
        """Stores the batch, then yields a `loss` for each gradient step that the replay ratio has made due."""
        settings, device = self.settings, self.network.action_head.weight.device
        after = steps + batch.actions.numel()
        self.replay.add(batch)
        if after // settings.target_interval > steps // settings.target_interval:
            self.target.load_state_dict(self.network.state_dict())
        if len(self.replay) < settings.replay_start:
            return
        per_step = settings.replay_ratio / settings.replay_batch
        for _ in range(int(steps * per_step), int(after * per_step)):
            sample = self.replay.sample(settings.replay_batch, rng)
            inputs, next_inputs = self.network.inputs(
                sample.frames.to(device), torch.cat([sample.observations, sample.bootstraps])
            ).chunk(2)
            with torch.no_grad():
                next_q = self.q_values(self.target, next_inputs)
                selector = self.q_values(self.network, next_inputs) if settings.double_q else next_q
            chosen = self.q_values(self.network, inputs).gather(1, sample.actions.to(device)[:, None])[:, 0]
            loss = q_learning_loss(chosen, sample.sums.to(device), sample.factors.to(device), next_q, selector)
            yield {"loss": loss, "q_value": chosen.detach().mean()}
