"""Random network distillation (Burda et al. 2018): a frame is as novel as a predictor is wrong about it."""

import dataclasses
import math

import numpy as np
import torch
from torch import Tensor, nn

from playfield_trainer.algorithms.batch import Batch
from playfield_trainer.algorithms.objective import Setup, Terms
from playfield_trainer.algorithms.returns import running_sums
from playfield_trainer.config.algorithms import RndSettings
from playfield_trainer.models.encoders import NATURE, SMALL, layers_for, orthogonal, width_of
from playfield_trainer.models.inputs import Frames, Inputs, Observed, RunningMoments, select_rows
from playfield_trainer.models.networks import input_shape, lay_channels_last, run_layers

_OLD_FRAMES = 16
_USUAL, _LARGEST_EXCESS = 2.0, 10.0


class BonusScale(nn.Module):
    """Divides bonuses by the running deviation of their discounted sum over time."""

    carry: Tensor

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.gamma = gamma
        self.moments = RunningMoments()
        self.register_buffer("carry", torch.zeros(()))

    def stored(self) -> dict[str, nn.Module | Tensor]:
        return {"carry": self.carry, "moments": self.moments}

    def forward(self, errors: Tensor) -> Tensor:
        # Rollouts come from any emulator in any order, so each sum starts from the mean of where the last ones ended.
        sums = running_sums(errors, self.carry, self.gamma)
        self.carry.copy_(sums[-1].mean())
        self.moments.observe(sums.flatten())
        return errors / (self.moments.variance.sqrt() + 1e-8)


class AboveUsual(nn.Module):
    """How far an error is beyond twice the batch's median, in medians. Merely staying alive earns next to nothing."""

    def forward(self, errors: Tensor) -> Tensor:
        return (errors / (errors.median() + 1e-12) - _USUAL).clamp(0, _LARGEST_EXCESS)


class _OldFrames:
    """One frame each from some of the earlier updates, all alike likely (Vitter 1985). A resumed run gathers anew."""

    def __init__(self) -> None:
        self.frames: list[Frames] = []
        self._offered = 0

    def offer(self, frame: Frames) -> None:
        self._offered += 1
        # Its own generator, since what is only logged must not change what is learned.
        place = np.random.default_rng(self._offered).integers(self._offered)
        if len(self.frames) < _OLD_FRAMES:
            self.frames.append(frame)
        elif place < _OLD_FRAMES:
            self.frames[place] = frame


def _joined(x: Observed) -> Tensor:
    parts = [part for part in (x.image, x.vector) if part is not None]
    return parts[0] if len(parts) == 1 else torch.cat([part.flatten(1).float() for part in parts], 1)


class Rnd(nn.Module):
    def __init__(self, setup: Setup, scale: nn.Module, slope: float = 0.01, further_layers: int = 2) -> None:
        """`scale` turns the predictor's `[T, B]` errors into bonuses.

        Both networks' activations have `slope` below zero. The predictor has `further_layers` more than the target.
        """
        super().__init__()
        self.settings = setup.config[RndSettings]
        sizes = NATURE if setup.config.learn.network == "nature" else SMALL
        game = setup.game
        self.inputs = Inputs(game, whiten=True, dtype=setup.dtype)
        shape = input_shape(game, stack=1)
        if game.screen and game.features:
            shape = (math.prod(shape) + game.features,)
        target, predictor = (layers_for(shape, sizes, nn.LeakyReLU(slope, inplace=True)) for _ in range(2))
        self.target, self.predictor = nn.Sequential(*target).requires_grad_(False), nn.Sequential(*predictor)
        for _ in range(further_layers):
            self.predictor.extend([nn.ReLU(), orthogonal(nn.Linear(width_of(target), width_of(target)))])
        self.scale, self._old = scale, _OldFrames()
        self.figures: dict[str, Tensor] = {}
        """Of the last `bonuses`."""
        for layers in (self.target, self.predictor):
            lay_channels_last(layers)

    def stored(self) -> dict[str, nn.Module]:
        return {"inputs": self.inputs, "target": self.target, "predictor": self.predictor, "scale": self.scale}

    @torch.no_grad()
    def bonuses(self, batch: Batch, rng: np.random.Generator) -> Tensor:
        """Scaled `[T, B]` bonuses for the newest frame that each step led to. `loss` then trains on those frames."""
        self.inputs.observe(batch.sample_frames(rng))
        self._frames = _joined(self.inputs(batch.frames, batch.next_observations[..., -1:]))
        self._targets = run_layers(self.target, self._frames)
        errors = (run_layers(self.predictor, self._frames) - self._targets).square().mean(1)
        scaled: Tensor = self.scale(errors.view_as(batch.rewards))
        self.figures = {
            "bonus_mean": scaled.mean(),
            "bonus_deviation": scaled.std(correction=0),
            "rnd_error_new": errors.mean(),
        }
        if self._old.frames:
            self.figures["rnd_error_old"] = self._error_on(self._old.frames)
        self._old.offer(batch.frames[batch.next_observations[-1, :1, -1]])
        return scaled

    def _error_on(self, frames: list[Frames]) -> Tensor:
        first = torch.zeros(1, 1, dtype=torch.int64, device=frames[0].pixels.device)
        x = torch.cat([_joined(self.inputs(frame, first)) for frame in frames])
        return (run_layers(self.predictor, x) - run_layers(self.target, x)).square().mean()

    def loss(self, rows: Tensor) -> Tensor:
        """`rows` is a minibatch in random order."""
        rows = rows[: math.ceil(self.settings.rnd_share * len(rows))]
        return (run_layers(self.predictor, select_rows(self._frames, rows)) - self._targets[rows]).square().mean()


class RndRewards(Rnd):
    """For action values, which have no second head: the bonus joins the reward. Replayed steps get today's bonus."""

    def __init__(self, setup: Setup) -> None:
        # Nearly linear networks soon learn a new mixture of old sights, and a new sight then stands out twice as far.
        super().__init__(setup, AboveUsual(), slope=0.5, further_layers=0)

    def rewarded(self, batch: Batch, rng: np.random.Generator) -> Batch:
        # Some frames are always above the usual, so the bonus has to fade for the last policy to play for the score.
        bonuses = self.settings.rnd_coef * (1 - batch.done) * self.bonuses(batch, rng)
        self.figures["intrinsic_share"] = bonuses.sum() / (bonuses.sum() + batch.rewards.abs().sum() + 1e-12)
        return dataclasses.replace(batch, rewards=batch.rewards + bonuses)

    def added_to(self, terms: Terms, rows: Tensor) -> Terms:
        loss = self.loss(rows)
        return {**terms, **self.figures, "loss": terms["loss"] + loss, "rnd_loss": loss}
