"""Trains through `playfield train`, and keeps each run's curve as benchmarks/results/NAME.csv.

    python -m benchmarks.learning NAME SEEDS GAME [train options]
    python -m benchmarks.learning pong-a2c 0,1,2 pong --algo a2c --target-score 18

The runs stay under runs/benchmarks, so a finished one is not trained again.
"""

import csv
import subprocess
import sys
from pathlib import Path

import tomli_w

from tests.support.processes import PLAYFIELD, rows, summary

RESULTS = Path(__file__).parent / "results"
POINTS = 20


def folder_of(name, seed):
    return Path("runs", "benchmarks", f"{name}-{seed}")


def train(name, seed, arguments, **options):
    folder = folder_of(name, seed)
    if not summary(folder).get("finished"):
        subprocess.run([PLAYFIELD, "train", *arguments, f"--seed={seed}", "--run-dir", folder], check=True, **options)
    return folder


def run_study(folder, study):
    """`study` holds the keys of a study file."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "study.toml").write_text(tomli_w.dumps(study))
    subprocess.run([PLAYFIELD, "study", folder / "study.toml", "--run-dir", folder], check=True)


def read_results(path):
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def write_results(name, header, lines):
    with (RESULTS / f"{name}.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *lines])


def keep_curves(name, folders):
    points = []
    for seed, folder in folders.items():
        scored = [row for row in rows(folder / "metrics.jsonl") if row["score"] is not None]
        kept = scored[:: -max(1, len(scored) // POINTS)][::-1]
        points += [(seed, row["step"], round(row["wall_seconds"], 1), round(row["score"], 2)) for row in kept]
    write_results(name, ["seed", "step", "wall_seconds", "score"], points)


def main(name, seeds, *arguments):
    folders = {seed: train(name, seed, arguments) for seed in seeds.split(",")}
    keep_curves(name, folders)
    for seed, folder in folders.items():
        print(
            "seed {}: score {score:.1f} at step {steps:,}, after {wall_seconds:.0f} s".format(seed, **summary(folder))
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
