"""Publishes finished long runs beside Stable-Baselines3's: their curves, and their part of docs/results.md.

playfield train breakout --steps 3M
python -m benchmarks.long_runs runs/breakout-dqn-0 [RUN ...]
"""

import statistics
import sys

import playfield
from benchmarks.learning import RESULTS, keep_curves, read_results, write_results
from benchmarks.tables import rewrite, table

SCORES = RESULTS / "long-runs.csv"
STEPS = {"250k": 250_000, "500k": 500_000, "1M": 1_000_000, "2M": 2_000_000, "3M": 3_000_000}
NEAR = 0.1
"""A score is of the training games that ended within this share of a step count, as the published ones are."""


def score_near(games, step):
    return statistics.mean(game["score"] for game in games if abs(game["step"] - step) <= NEAR * step)


def keep(run):
    """In place of any earlier run of its game."""
    game, games = run.config.run.game, run.episodes
    keep_curves(f"{game}-long", {run.config.run.seed: run.path})
    others = [list(row.values()) for row in read_results(SCORES) if row["game"] != game]
    ours = [game, *(round(score_near(games, step)) for step in STEPS.values())]
    write_results(SCORES.stem, ["game", *STEPS], sorted([*others, ours]))


def rows_of(ours):
    game = ours["game"]
    curves = {f"[Playfield](../benchmarks/results/{game}-long.csv)": ours}
    for row in read_results(RESULTS / "sb3-curves.csv"):
        if row["game"] == game:
            curves[f"Stable-Baselines3 {row['algorithm'].upper()}"] = row
    return [(game, agent, *(f"{float(curve[at]):,.0f}" for at in STEPS)) for agent, curve in curves.items()]


def main(*folders):
    for folder in folders:
        keep(playfield.Run(folder))
    rewrite("long", table(["Game", "Agent", *STEPS], [row for ours in read_results(SCORES) for row in rows_of(ours)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
