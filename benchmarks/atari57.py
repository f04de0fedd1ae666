"""Trains the games of studies/atari57.toml that have no result yet, and publishes each as it ends.

python -m benchmarks.atari57 [GAME...]

Results are kept in studies/results/atari57.csv, so the work can be shared out over days and machines. Delete a row to
have that game trained again.
"""

import functools
import sys
import tomllib
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter, PercentFormatter
from scipy import stats

from benchmarks.learning import read_results, run_study
from benchmarks.tables import PLOTS, rewrite, table
from benchmarks.training import has_bfloat16
from playfield_env_client.scores import human_normalized
from playfield_lab.report.files import to_csv
from playfield_lab.report.runs import load_runs
from playfield_trainer.run.stored import Run
from tests.support.processes import ROOT

STUDY, SCORES = ROOT / "studies" / "atari57.toml", ROOT / "studies" / "results" / "atari57.csv"
PUBLISHED = ROOT / "studies" / "results" / "published-curves.csv"
PLOT = PLOTS / "atari57.png"
PUBLISHED_STEPS = {"500k": 5e5, "1M": 1e6, "2M": 2e6, "5M": 5e6, "10M": 1e7, "50M": 5e7}
TUNED_ON = {
    *tomllib.loads((ROOT / "studies" / "suite.toml").read_text())["games"],
    *("boxing", "demon_attack", "freeway", "kangaroo", "pong"),
}
"""A score on each of these has had a say in the default recipe."""
LEAST_FOR_AN_INTERVAL = 5


def train(study, game):
    folder = Path("runs", "atari57", game)
    run_study(folder, {**study, "games": [game]})
    (run,) = load_runs([folder])
    return {
        "game": game,
        "steps": Run(run.path).steps,
        "cpu_seconds": round(run.cpu_seconds),
        "precision": "bfloat16" if has_bfloat16() else "float32",
        "training_score": run.score_at(run.frames),
        "evaluation": run.evaluation,
    }


def normalized(row):
    return human_normalized(row["game"], float(row["evaluation"]))


def with_interval(statistic, scores):
    """One seed says nothing of a game's own noise, so it is the games that are resampled."""
    if len(scores) < LEAST_FOR_AN_INTERVAL:
        return f"{statistic(scores):z.0%}"
    low, high = stats.bootstrap([scores], statistic, method="percentile", rng=0).confidence_interval
    return f"{statistic(scores):z.0%} ({low:z.0%} to {high:z.0%})"


def totals(name, rows):
    scores, interquartile_mean = list(map(normalized, rows)), functools.partial(stats.trim_mean, proportiontocut=0.25)
    middles = (with_interval(statistic, scores) for statistic in (np.median, interquartile_mean))
    return name, len(rows), *middles, sum(score > 1 for score in scores)


def describe(rows):
    groups = {"All": rows, "Not used in tuning": [row for row in rows if row["game"] not in TUNED_ON]}
    games = [
        (
            row["game"],
            f"{float(row['evaluation']):z,.1f}",
            f"{normalized(row):z.0%}",
            f"{int(row['steps']):,}",
            row["precision"],
        )
        for row in sorted(rows, key=normalized, reverse=True)
    ]
    parts = [
        table(
            ["Games so far", "Count", "Median (95%)", "Interquartile mean (95%)", "Above human"],
            [totals(name, group) for name, group in groups.items() if group],
        ),
        f"![The median of these games, beside published agents' on the same games](plots/{PLOT.name})",
        table(["Game", "Evaluation", "Human-normalised", "Steps", "Learner"], games),
    ]
    return "\n\n".join(parts)


def published_median(curves, column):
    return np.median([human_normalized(row["game"], float(row[column])) for row in curves if row[column]] or np.nan)


def draw(rows):
    games = {row["game"] for row in rows}
    published = [row for row in read_results(PUBLISHED) if row["game"] in games]
    figure = Figure((6.5, 3.6), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="steps", ylabel="median human-normalised score")
    for agent in dict.fromkeys(row["agent"] for row in published):
        curves = [row for row in published if row["agent"] == agent]
        axes.plot(PUBLISHED_STEPS.values(), [published_median(curves, at) for at in PUBLISHED_STEPS], label=agent)
    steps, score = np.median([(int(row["steps"]), normalized(row)) for row in rows], axis=0)
    axes.plot(steps, score, "k*", markersize=12, label="Playfield")
    axes.axhline(1, color="grey", linewidth=1)
    axes.set_ylim(min(0, score), max(2, 1.2 * score))
    axes.xaxis.set(major_formatter=EngFormatter(sep=""), minor_formatter=NullFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(PLOT, dpi=100)


def main(*games):
    study = tomllib.loads(STUDY.read_text())
    if unknown := set(games) - set(study["games"]):
        sys.exit(f"{min(unknown)} is not among the games of {STUDY.name}")
    for game in games or study["games"]:
        if all(row["game"] != game for row in read_results(SCORES)):
            result = train(study, game)
            # Another command may have added rows meanwhile.
            SCORES.write_bytes(to_csv(sorted([*read_results(SCORES), result], key=lambda row: row["game"])))
        draw(read_results(SCORES))
        rewrite("atari57", describe(read_results(SCORES)))


if __name__ == "__main__":
    main(*sys.argv[1:])
