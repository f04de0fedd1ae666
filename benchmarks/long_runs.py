"""Publishes finished long runs beside Stable-Baselines3's: their curves, and their part of docs/results.md.

playfield train breakout --steps 3M
python -m benchmarks.long_runs runs/breakout-dqn-0 [RUN ...]
"""

import statistics
import sys

import playfield
from benchmarks.learning import RESULTS, keep_curves, read_results
from benchmarks.tables import rewrite, table

STEPS = {"250k": 250_000, "500k": 500_000, "1M": 1_000_000, "2M": 2_000_000, "3M": 3_000_000}
NEAR = 0.1
"""A score is of the training games that ended within this share of a step count, as the published ones are."""


def score_near(games, step):
    return statistics.mean(game["score"] for game in games if abs(game["step"] - step) <= NEAR * step)


def rows_of(run):
    game, games = run.config.run.game, run.episodes
    name = f"{game}-long"
    keep_curves(name, {run.config.run.seed: run.path})
    ours = [score_near(games, step) for step in STEPS.values()]
    scores = {f"[Playfield](../benchmarks/results/{name}.csv)": ours}
    for row in read_results(RESULTS / "sb3-curves.csv"):
        if row["game"] == game:
            scores[f"Stable-Baselines3 {row['algorithm'].upper()}"] = [float(row[at]) for at in STEPS]
    return [(game, agent, *(f"{score:,.0f}" for score in curve)) for agent, curve in scores.items()]


def main(*folders):
    rows = [row for folder in folders for row in rows_of(playfield.Run(folder))]
    rewrite("long", table(["Game", "Agent", *STEPS], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
