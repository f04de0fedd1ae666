"""What a set of scores says.

baseline_scores.csv holds the scores of random play and of a professional human tester (no-op starts, 108,000-frame
cap), as tabulated in DeepMind's dqn_zoo (Apache-2.0).
"""

import csv
from collections.abc import Sequence
from importlib import resources

import numpy as np

_RESAMPLES = 2000


def mean_interval(scores: Sequence[float]) -> tuple[float, float] | None:
    """A 95% bootstrap interval of the mean, which unlike a normal one stays within the game's range of scores."""
    if len(scores) < 2:
        return None
    rng, values = np.random.default_rng(0), np.array(scores)
    low, high = np.percentile([rng.choice(values, len(values)).mean() for _ in range(_RESAMPLES)], [2.5, 97.5])
    return float(low), float(high)


def human_normalized(game: str, score: float) -> float | None:
    """0 is random play and 1 is the human tester. None for a game outside the usual 57."""
    for row in csv.DictReader((resources.files(__package__) / "baseline_scores.csv").read_text().splitlines()):
        if row["game"] == game:
            return (score - float(row["random"])) / (float(row["human"]) - float(row["random"]))
    return None
