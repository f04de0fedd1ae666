"""Q(lambda) (Peng and Williams 1996) on the newest rollouts and on replayed ones. It needs no target network."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from playfield.errors import InvalidArgument
from playfield_trainer.algorithms import returns
from playfield_trainer.algorithms.action_values import EpsilonGreedy, WarmUp
from playfield_trainer.algorithms.batch import Batch
from playfield_trainer.algorithms.histograms import BINS, Histogram
from playfield_trainer.algorithms.objective import Setup, Terms
from playfield_trainer.algorithms.priorities import Priorities
from playfield_trainer.algorithms.rnd import RndRewards
from playfield_trainer.config.algorithms import DqnSettings, TraceSettings
from playfield_trainer.models.branches import Branches, masked
from playfield_trainer.models.inputs import Observed
from playfield_trainer.models.two_passes import TwoPasses

_TILT, _GREED = 6.0, 3.0


class TiltedHistograms(EpsilonGreedy):
    """A state has one histogram of values. Each action's one output tilts that towards the higher bins or the lower."""

    def __init__(self, settings: DqnSettings, branches: Branches) -> None:
        super().__init__(settings, branches)
        self.histogram = Histogram()

    def tilted(self, outputs: Tensor, values: Tensor, columns: Tensor | None = None) -> Tensor:
        """`[N, actions, BINS]`, or of only the actions in `columns`."""
        tilts = _TILT * self.branches.centred(outputs)
        if columns is not None:
            tilts = tilts.gather(1, columns)
        return values[:, None] + tilts[..., None] * self.histogram.places

    def q_values(self, outputs: Tensor, values: Tensor) -> Tensor:
        # Training hardly shapes a tail. A steep tilt would move all the mass there, and the best action would be that.
        return self.histogram.mean(self.tilted(outputs, self.histogram.without_tails(values)))

    def preferred(self, outputs: Tensor, q: Tensor) -> Tensor:
        """Actions that are nearly as good as the best get tried too. A tilt says how nearly, at any scale of reward."""
        tilts = _TILT * (outputs - outputs.mean(1, keepdim=True))
        # Before any reward all tilts are tiny. Following them anyway keeps to one action for a while, and so gets far.
        spread = tilts.square().mean(1, keepdim=True).sqrt().clamp(1e-6, 1)
        return (_GREED * tilts / spread).softmax(1)


class QLambda(nn.Module):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        if not (setup.config.learn.clip_rewards or setup.config.learn.scale_rewards):
            raise InvalidArgument("dqn's histograms need rewards that are clipped or scaled, or pass --target-network")
        self.settings, self.traces = setup.config[DqnSettings], setup.config[TraceSettings]
        self.network = setup.network(values=BINS)
        self.head = TiltedHistograms(self.settings, self.network.branches)
        self.replay = setup.replay(self.settings.replay_capacity)
        self.priorities = Priorities(self.replay)
        self._warm_up = WarmUp(self.settings, self.replay)
        self.rnd = RndRewards(setup) if setup.config.run.rnd else None

    def stored(self) -> dict[str, nn.Module | None]:
        return {"network": self.network, "priorities": self.priorities, "rnd": self.rnd}

    def _heads(self, inputs: Observed) -> tuple[Tensor, Tensor]:
        return self.network.heads(self.network.features(inputs))

    def _q_values(self, inputs: Observed) -> Tensor:
        return masked(self.head.q_values(*self._heads(inputs)), inputs.legal)

    @torch.no_grad()
    def _targets(self, batch: Batch, inputs: Observed, played: Tensor) -> tuple[Tensor, Tensor]:
        """With how far the network is from them. Both are `[N, branches]`, like the columns `played`."""
        branches, q = self.network.branches, self._q_values(inputs)
        best = branches.best(q).view(*batch.actions.shape, 1)
        next_best = batch.next_values(
            best, lambda stacks: branches.best(self._q_values(self.network.inputs(batch.frames, stacks)))
        )
        # No trace is cut where an action was not the greedy one.
        gains = returns.advantages(
            batch.rewards, best[..., 0], next_best[..., 0], batch.discounts, batch.truncated, self.traces.q_lambda
        )
        # Advantage learning (Bellemare et al. 2016): a wider gap keeps noise from changing which action is best.
        gaps = q.gather(1, branches.best_columns(q)) - q.gather(1, played)
        targets = best.view(-1, 1) + gains.view(-1, 1) - self.traces.action_gap * gaps
        return targets, targets - q.gather(1, played)

    def losses(self, batch: Batch, steps: int, rng: np.random.Generator) -> Iterator[Terms]:
        new = batch.actions.shape[1]
        self.replay.add(batch)
        self.priorities.grow_older(new)
        if not self._warm_up.is_over(batch.done):
            return
        ages = self.priorities.draw(max(1, round(self.settings.replay_ratio * new)), new, rng)
        batch = self.replay.of_ages(ages)
        if self.rnd:
            batch = self.rnd.rewarded(batch, rng)
        inputs = TwoPasses(self.network, batch.frames, batch.observations)
        played = self.network.branches.columns(batch.actions.flatten())
        targets, errors = self._targets(batch, inputs.whole, played)
        self.priorities.note(ages, errors.view(*batch.actions.shape, -1))

        order = torch.from_numpy(rng.permutation(len(played))).to(played.device)
        for rows in order.tensor_split(math.ceil(len(order) / self.settings.replay_batch)):
            chosen = self.head.tilted(*self._heads(inputs[rows]), played[rows])
            terms = {"loss": self.head.histogram.loss(chosen, targets[rows]), "q_value": targets[rows].mean()}
            yield self.rnd.added_to(terms, rows) if self.rnd else terms
