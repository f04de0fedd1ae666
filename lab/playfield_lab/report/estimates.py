"""Estimates from the scores of a few seeds, each with a 95% interval."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

_RESAMPLES = 2000


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    """None where a single seed says nothing of the spread."""
    high: float | None = None

    @property
    def verdict(self) -> str:
        """Of a difference."""
        if self.low is None or self.high is None:
            return "one seed cannot tell"
        return "higher" if self.low > 0 else "lower" if self.high < 0 else "the seeds cannot tell"


def interquartile_mean(games: Sequence[Sequence[float]]) -> Estimate:
    """The mean of the middle half of all runs. Seeds are resampled within each game (Agarwal et al. 2021)."""

    def statistic(*samples: np.ndarray, axis: int = -1) -> np.ndarray:
        return np.asarray(stats.trim_mean(np.concatenate(samples, axis), 0.25, axis))

    samples = [np.array(scores, float) for scores in games]
    value = float(statistic(*samples))
    if min(map(len, games)) < 2:
        return Estimate(value)
    resampled = stats.bootstrap(samples, statistic, n_resamples=_RESAMPLES, method="percentile", rng=0)
    return Estimate(value, *map(float, resampled.confidence_interval))


def contrast(terms: Sequence[tuple[float, Sequence[float]]]) -> Estimate:
    """A weighted sum of the means of independent samples, with the interval of Welch (1947).

    A bootstrap of three seeds is much too narrow, and would often call noise an effect.
    """
    value = float(sum(weight * np.mean(scores) for weight, scores in terms))
    counts = np.array([len(scores) for _, scores in terms])
    if counts.min() < 2:
        return Estimate(value)
    variances = np.array([weight**2 * np.var(scores, ddof=1) for weight, scores in terms]) / counts
    if not variances.any():
        return Estimate(value, value, value)
    freedom = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum()
    return Estimate(value, *map(float, stats.t.interval(0.95, freedom, value, variances.sum() ** 0.5)))
