"""From logits to actions. Each row's choice depends on that row's draw alone."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_GREEDY = -1.0
_rng = np.random.default_rng()


def make_draws(count: int, greedy: bool, seeds: Sequence[int] = ()) -> NDArray[np.float64]:
    """One number a row: uniform in [0, 1), or negative for the greedy choice."""
    if greedy:
        return np.full(count, _GREEDY)
    if not seeds:
        return _rng.random(count)
    # SplitMix64 (Steele et al. 2014), so that seeds 1, 2, 3 are as good as random ones.
    bits = np.array(seeds, np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> 31)) >> 11) / 2.0**53


def choose(logits: NDArray[np.float32], draws: NDArray[np.float64]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Returns each row's action and its log-probability."""
    shifted = np.subtract(logits, logits.max(1, keepdims=True), dtype=np.float64)
    cumulative = np.exp(shifted).cumsum(1)
    totals = cumulative[:, -1]
    sampled = (cumulative > (draws * totals)[:, None]).argmax(1)
    actions = np.where(draws < 0, logits.argmax(1), sampled)
    return actions, shifted[np.arange(len(actions)), actions] - np.log(totals)


def probabilities(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    weights: NDArray[np.float32] = np.exp(logits - logits.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return weights
