"""From logits to actions. Each row's choice depends on that row's draw alone."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from playfield.data.state import Flags, Floats, Indices, first_columns

_GREEDY = -1.0
_rng = np.random.default_rng()


def make_draws(count: int, greedy: bool, seeds: Sequence[int] = ()) -> NDArray[np.float64]:
    """One number a row: uniform in [0, 1), or negative for the greedy choice."""
    if greedy:
        return np.full(count, _GREEDY)
    if not seeds:
        return _rng.random(count)
    return _uniform(np.array(seeds, np.uint64))


def _uniform(seeds: NDArray[np.uint64]) -> NDArray[np.float64]:
    """SplitMix64 (Steele et al. 2014), so that seeds 1, 2, 3 are as good as random ones."""
    bits = seeds + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> 31)) >> 11) / 2.0**53


def _parts(logits: Floats, branches: Sequence[int], legal: Flags | None) -> list[Floats]:
    if legal is not None:
        logits = np.where(legal, logits, np.float32(-np.inf))
    return np.split(logits, first_columns(branches)[1:], axis=-1) if branches else [logits]


def _choose_one(logits: Floats, draws: NDArray[np.float64]) -> tuple[Indices, NDArray[np.float64]]:
    shifted = np.subtract(logits, logits.max(1, keepdims=True), dtype=np.float64)
    cumulative = np.exp(shifted).cumsum(1)
    totals = cumulative[:, -1]
    sampled = (cumulative > (draws * totals)[:, None]).argmax(1)
    actions = np.where(draws < 0, logits.argmax(1), sampled)
    return actions, shifted[np.arange(len(actions)), actions] - np.log(totals)


def choose(
    logits: Floats, draws: NDArray[np.float64], branches: Sequence[int] = (), legal: Flags | None = None
) -> tuple[Indices, NDArray[np.float64]]:
    """Returns each row's action, which with branches is an index for each, and its log-probability."""
    parts = _parts(logits, branches, legal)
    if not branches:
        return _choose_one(parts[0], draws)
    own_draws = _uniform(draws.view(np.uint64) + np.arange(len(parts), dtype=np.uint64)[:, None])
    actions, log_probs = zip(*map(_choose_one, parts, np.where(draws < 0, _GREEDY, own_draws)), strict=True)
    return np.column_stack(actions), np.sum(log_probs, axis=0)


def probabilities(logits: Floats, branches: Sequence[int] = (), legal: Flags | None = None) -> Floats:
    """Those of each branch add up to 1."""
    weights = [np.exp(part - part.max(-1, keepdims=True)) for part in _parts(logits, branches, legal)]
    return np.concatenate([part / part.sum(-1, keepdims=True) for part in weights], axis=-1)
