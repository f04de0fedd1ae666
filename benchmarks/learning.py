"""Trains through `playfield train`, and keeps each run's curve as benchmarks/results/NAME.csv.

    python -m benchmarks.learning NAME SEEDS GAME [train options]
    python -m benchmarks.learning pong-ppo 0,1,2 pong --target-score 18

The runs stay under runs/benchmarks, so a finished one is not trained again.
"""

import csv
import statistics
import subprocess
import sys
from pathlib import Path

from tests.support.processes import PLAYFIELD, rows, summary

RESULTS = Path(__file__).parent / "results"
POINTS = 20


def train(name, seed, arguments, **options):
    folder = Path("runs", "benchmarks", f"{name}-{seed}")
    if not summary(folder).get("finished"):
        subprocess.run([PLAYFIELD, "train", *arguments, f"--seed={seed}", "--run-dir", folder], check=True, **options)
    return folder


def write_results(name, header, lines):
    with (RESULTS / f"{name}.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *lines])


def main(name, seeds, *arguments):
    points, ends = [], []
    for seed in seeds.split(","):
        folder = train(name, seed, arguments)
        scored = [row for row in rows(folder / "metrics.jsonl") if row["score"] is not None]
        kept = scored[:: -max(1, len(scored) // POINTS)][::-1]
        points += [(seed, row["step"], round(row["wall_seconds"], 1), round(row["score"], 2)) for row in kept]
        ends.append(summary(folder))
        print("seed {}: score {score:.1f} at step {steps:,}, after {wall_seconds:.0f} s".format(seed, **ends[-1]))
    write_results(name, ["seed", "step", "wall_seconds", "score"], points)
    print(f"median: {statistics.median(end['wall_seconds'] for end in ends):.0f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
