"""Publishes where the kept curves of the other algorithms end. `benchmarks.learning` makes such a curve.

python -m benchmarks.other_algorithms
"""

from benchmarks.learning import RESULTS, read_results
from benchmarks.tables import rewrite, spread, table

CURVES = {
    "pong-ppo": ("0.1.0", "`pong --algo ppo --target-score 18`"),
    "pong-a2c": ("0.1.0", "`pong --algo a2c --target-score 18`"),
    "pong-a3c": ("0.1.0", "`pong --algo a3c --target-score 18`"),
    "pong-dqn": ("0.1.0", "`pong --algo dqn --target-score 18`"),
    "breakout-pg": ("0.2.0", "`breakout --algo pg --steps 300k`"),
    "breakout-reference": ("0.1.0", "`breakout --algo ppo --preset reference --no-anneal --steps 1M`"),
}


def row_of(name, recipe, arguments):
    last_of_each_seed = {point["seed"]: point for point in read_results(RESULTS / f"{name}.csv")}.values()
    steps, scores = ([float(point[key]) for point in last_of_each_seed] for key in ("step", "score"))
    return f"[{arguments}](../benchmarks/results/{name}.csv)", recipe, len(steps), spread(steps), spread(scores, 1)


if __name__ == "__main__":
    rows = [row_of(name, *described) for name, described in CURVES.items()]
    rewrite("others", table(["`playfield train`", "Recipe", "Seeds", "Steps", "Training score"], rows))
