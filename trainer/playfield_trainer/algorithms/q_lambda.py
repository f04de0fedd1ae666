"""Q(lambda) (Peng and Williams 1996) on the newest rollouts and on replayed ones. It needs no target network."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from playfield.errors import InvalidArgument
from playfield_trainer.algorithms import losses, returns
from playfield_trainer.algorithms.action_values import EpsilonGreedy, WarmUp
from playfield_trainer.algorithms.batch import Batch
from playfield_trainer.algorithms.objective import Setup, Terms
from playfield_trainer.config.algorithms import DqnSettings, TraceSettings
from playfield_trainer.models.branches import Branches, masked
from playfield_trainer.models.inputs import Observed

BINS, LARGEST_VALUE = 71, 30.0


def squashed(values: Tensor) -> Tensor:
    """Bins are even on this scale, so small values get narrow ones (Pohlen et al. 2018)."""
    return values.sign() * ((values.abs() + 1).sqrt() - 1)


class Histograms(EpsilonGreedy):
    """An action's value is the mean of a histogram."""

    edges: Tensor
    middles: Tensor

    def __init__(self, settings: DqnSettings, branches: Branches) -> None:
        super().__init__(settings, branches)
        edges = torch.linspace(-1, 1, BINS + 1) * squashed(torch.tensor(LARGEST_VALUE))
        middles = (edges[1:] + edges[:-1]) / 2
        self.register_buffer("edges", edges)
        self.register_buffer("middles", middles.sign() * ((middles.abs() + 1).square() - 1))

    def logits(self, outputs: Tensor, values: Tensor) -> Tensor:
        """`[N, actions, bins]`."""
        return self.dueling(outputs.reshape(-1, sum(self.branches.sizes), BINS), values[:, None])

    def q_values(self, outputs: Tensor, values: Tensor) -> Tensor:
        return self.logits(outputs, values).softmax(2) @ self.middles


class QLambda(nn.Module):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        if not (setup.config.learn.clip_rewards or setup.config.learn.scale_rewards):
            raise InvalidArgument("dqn's histograms need rewards that are clipped or scaled, or pass --target-network")
        self.settings, self.traces = setup.config[DqnSettings], setup.config[TraceSettings]
        self.network = setup.network(values=BINS, per_action=BINS)
        self.network.value_head.requires_grad_(self.settings.dueling)
        self.head = Histograms(self.settings, self.network.branches)
        self.replay = setup.replay(self.settings.replay_capacity)
        self._warm_up = WarmUp(self.settings, self.replay)

    def stored(self) -> dict[str, nn.Module]:
        return {"network": self.network}

    def _q_values(self, inputs: Observed) -> Tensor:
        return masked(self.head.q_values(*self.network.heads(self.network.features(inputs))), inputs.legal)

    @torch.no_grad()
    def _targets(self, batch: Batch, inputs: Observed, played: Tensor) -> Tensor:
        """`[N, branches]`, like the columns `played`. No trace is cut where an action was not the greedy one."""
        branches, q = self.network.branches, self._q_values(inputs)
        best = branches.best(q).view(*batch.actions.shape, 1)
        next_best = batch.next_values(
            best, lambda stacks: branches.best(self._q_values(self.network.inputs(batch.frames, stacks)))
        )
        gains = returns.advantages(
            batch.rewards, best[..., 0], next_best[..., 0], batch.discounts, batch.truncated, self.traces.q_lambda
        )
        # Advantage learning (Bellemare et al. 2016): a wider gap keeps noise from changing which action is best.
        gaps = q.gather(1, branches.best_columns(q)) - q.gather(1, played)
        return best.view(-1, 1) + gains.view(-1, 1) - self.traces.action_gap * gaps

    def losses(self, batch: Batch, steps: int, rng: np.random.Generator) -> Iterator[Terms]:
        self.replay.add(batch)
        if not self._warm_up.is_over(batch.done):
            return
        new = batch.actions.shape[1]
        wanted = max(1, round(self.settings.replay_ratio * new))
        newest = min(new, wanted, self.replay.slots)
        batch = self.replay.sample(wanted - newest, rng, newest)
        inputs = self.network.inputs(batch.frames, batch.observations)
        played = self.network.branches.columns(batch.actions.flatten())
        targets = self._targets(batch, inputs, played).clamp(self.head.middles[0], self.head.middles[-1])

        order = torch.from_numpy(rng.permutation(len(played))).to(played.device)
        for rows in order.tensor_split(math.ceil(len(order) / self.settings.replay_batch)):
            logits = self.head.logits(*self.network.heads(self.network.features(inputs[rows])))
            chosen = logits.take_along_dim(played[rows, :, None], 1)
            loss = losses.histogram_loss(chosen, squashed(targets[rows]), self.head.edges)
            yield {"loss": loss, "q_value": targets[rows].mean()}
