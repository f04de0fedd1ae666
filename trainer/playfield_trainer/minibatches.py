"""Which steps of a batch go into each of PPO's gradient steps."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from playfield_trainer.settings import PpoSettings

# Of the mean size. A step with no advantage still has a gradient: its entropy's, and its value's once that has moved.
_FLOOR = 0.25


def chances(sizes: NDArray[np.floating], count: int) -> NDArray[np.float64]:
    """Each step's chance of being among `count` drawn: in proportion to its size, but never above 1."""
    sizes = np.nan_to_num(sizes).astype(np.float64)
    weights = sizes + _FLOOR * sizes.mean() + 1e-12
    # With the k largest certain, the others share what is left. The first k at which none of them passes 1 is right.
    descending = np.sort(weights)[::-1]
    scales = (count - np.arange(count)) / descending[::-1].cumsum()[::-1][:count]
    scale: float = scales[np.argmax(descending[:count] * scales <= 1 + 1e-12)]
    return np.asarray(np.minimum(weights * scale, 1))


def minibatches(
    sizes: NDArray[np.floating], settings: PpoSettings, rng: np.random.Generator
) -> Iterator[tuple[NDArray[np.int64], NDArray[np.float32]]]:
    """Yields rows, and weights under which their mean loss has the expectation of the whole batch's.

    Both the policy's gradient and the value's grow with the size of a step's advantage, and most are near zero. So a
    pass over a share of the steps, drawn by that size, is worth nearly a whole one.
    """
    count = math.ceil(settings.epoch_share * len(sizes))
    chance = chances(sizes, count)
    weights = (count / len(sizes) / chance).astype(np.float32)
    for _ in range(settings.epochs):
        # Systematic sampling (Madow 1949) draws no step twice.
        order = rng.permutation(len(sizes))
        drawn = order[np.searchsorted(chance[order].cumsum(), np.arange(count) + rng.uniform(1e-6, 1 - 1e-6))]
        for rows in np.array_split(rng.permutation(drawn), math.ceil(count / settings.minibatch)):
            yield rows, weights[rows]
