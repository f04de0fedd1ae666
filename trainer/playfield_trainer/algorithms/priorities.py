"""Which rollouts to replay: those that are recent, and those that the network was most wrong about."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from playfield_trainer.algorithms.replay import Replay

# A rollout that was never learned from counts as off by a whole reward.
_UNSEEN_ERROR, _LEAST_ERROR = 1.0, 1e-3


class Priorities(nn.Module):
    """Rollouts go by their age, 0 for the newest, which a resumed run's replay store keeps."""

    errors: Tensor

    def __init__(self, replay: Replay) -> None:
        super().__init__()
        self._replay = replay
        self.register_buffer("errors", torch.full((replay.slots,), _UNSEEN_ERROR))

    def stored(self) -> dict[str, Tensor]:
        return {"errors": self.errors}

    def grow_older(self, added: int) -> None:
        self.errors.copy_(self.errors.roll(added))[:added] = _UNSEEN_ERROR

    def draw(self, count: int, newest: int, rng: np.random.Generator) -> NDArray[np.int64]:
        """The `newest` come first. A chance is in proportion to the error, and falls in a line with age."""
        held = self._replay.rollouts
        newest = min(newest, count, held)
        weights = self.errors[:held].double().cpu().numpy() * np.arange(held, 0, -1)
        return np.concatenate([np.arange(newest), rng.choice(held, count - newest, p=weights / weights.sum())])

    def note(self, ages: NDArray[np.int64], errors: Tensor) -> None:
        """`errors` is `[T, rollouts, branches]`. Any that is not finite is the learner's to report."""
        sizes = errors.square().mean((0, 2)).sqrt().nan_to_num(_UNSEEN_ERROR, _UNSEEN_ERROR)
        self.errors[torch.from_numpy(ages)] = sizes + _LEAST_ERROR
