"""What a set of scores says.

baseline_scores.csv holds the scores of random play and of a professional human tester (no-op starts, 108,000-frame
cap), as tabulated in DeepMind's dqn_zoo (Apache-2.0).
"""

import csv
import functools
from collections.abc import Sequence
from importlib import resources

import numpy as np

_RESAMPLES = 2000

HUMAN_MAX_FRAMES = 108_000
"""The cap that the human and random scores were played to."""


def mean_interval(scores: Sequence[float]) -> tuple[float, float] | None:
    """A 95% bootstrap interval of the mean, which unlike a normal one stays within the game's range of scores."""
    if len(scores) < 2:
        return None
    rng, values = np.random.default_rng(0), np.array(scores)
    low, high = np.percentile([rng.choice(values, len(values)).mean() for _ in range(_RESAMPLES)], [2.5, 97.5])
    return float(low), float(high)


def format_score(score: float, decimals: int = 1, sign: str = "") -> str:
    """With more decimals where it is small, so that no score but zero reads as zero."""
    return f"{score:{sign}.3g}" if 0 < abs(score) < 1 else f"{score:{sign}z,.{decimals}f}"


@functools.cache
def baselines() -> dict[str, tuple[float, float]]:
    """Each game's random and human scores."""
    rows = csv.DictReader((resources.files(__package__) / "baseline_scores.csv").read_text().splitlines())
    return {row["game"]: (float(row["random"]), float(row["human"])) for row in rows}


def human_normalized(game: str, score: float) -> float | None:
    """0 is random play and 1 is the human tester. None for a game outside the usual 57."""
    if game not in baselines():
        return None
    random, human = baselines()[game]
    return (score - random) / (human - random)
