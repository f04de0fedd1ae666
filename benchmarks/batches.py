"""Publishes what a larger batch costs, from finished runs that differ only in `--batch-scale`.

playfield train qbert --sticky 0.25 --steps 155k --batch-scale 4 --run-dir runs/qbert-4
python -m benchmarks.batches runs/qbert-4 [RUN ...]
"""

import sys

import playfield
from benchmarks.tables import rewrite, table

GAMES = 20


def evaluation(run):
    """Training scores would not do: many emulators finish few games in a short run."""
    result = playfield.evaluate(run, games=GAMES)
    low, high = result.interval
    return f"{result.mean:,.0f} ({low:,.0f} to {high:,.0f})"


def main(*folders):
    runs = {(run.config.run.game, run.config.run.batch_scale): run for run in map(playfield.Run, folders)}
    games, scales = sorted({game for game, _ in runs}), sorted({scale for _, scale in runs})
    header = ["`--batch-scale`", *(f"{game}, {round(runs[game, scales[0]].steps, -3):,} steps" for game in games)]
    rows = [(scale, *(evaluation(runs[game, scale]) for game in games)) for scale in scales]
    rewrite("batches", table(header, rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
