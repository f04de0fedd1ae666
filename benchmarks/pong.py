"""The time to a score of 18 on Pong, against CleanRL's. A measurement that is cut short keeps its finished seeds."""

import json
import math
import shutil
import statistics
from pathlib import Path
from typing import NamedTuple

from benchmarks import learning
from benchmarks.tables import spread, table
from benchmarks.training import SECONDS
from benchmarks.training_peers import cleanrl_rate, cleanrl_steps_to_18
from tests.support.processes import summary

NAME, TARGET = "pong-default", 18
SEEDS = range(251, 261)
"""Never used for tuning."""


class Timed(NamedTuple):
    seed: int
    folder: Path
    steps: int
    seconds: float
    """Infinite if the run ended below the target."""
    cleanrl_rate: float

    @property
    def times_sooner(self):
        return cleanrl_steps_to_18() / self.cleanrl_rate / self.seconds


def timed(seed):
    folder = learning.folder_of(NAME, seed)
    peer = folder / "cleanrl-rate.json"
    if not peer.exists():
        # A resumed run would have started twice.
        shutil.rmtree(folder, ignore_errors=True)
        learning.train(NAME, seed, ["pong", f"--target-score={TARGET}", "--device=cpu"])
        peer.write_text(json.dumps(cleanrl_rate(SECONDS)))
    end = summary(folder)
    seconds = end["wall_seconds"] if end["score"] >= TARGET else math.inf
    return Timed(seed, folder, end["steps"], seconds, json.loads(peer.read_text()))


def describe(runs):
    rows = [
        (run.seed, f"{run.steps:,}", f"{run.seconds:.0f}", f"{run.cleanrl_rate:.0f}", f"{run.times_sooner:.0f}")
        for run in runs
    ]
    return (
        table(["Seed", "Steps", "Seconds", "CleanRL's steps a second", "Times sooner"], rows)
        + f"\n\nThe median is **{spread([run.seconds for run in runs])} seconds**, and "
        + f"**{statistics.median(run.times_sooner for run in runs):.0f} times** sooner than CleanRL's "
        + f"{cleanrl_steps_to_18():,} steps."
    )


def time_to_score():
    runs = [timed(seed) for seed in SEEDS]
    learning.keep_curves(NAME, {run.seed: run.folder for run in runs})
    for run in runs:
        shutil.rmtree(run.folder)
    return describe(runs)
