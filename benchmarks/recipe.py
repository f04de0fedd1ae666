"""One number for a recipe: how many times more CPU the 0.1.0 recipe needs for the same scores.

python -m benchmarks.recipe yardstick runs/suite                  keeps the curves of studies/suite.toml
python -m benchmarks.recipe try NAME CPU_SECONDS [KEY=VALUE ...] [--games A B] [--seeds 1 2]
python -m benchmarks.recipe record NAME FOLDER                    the same for runs that are already there

Scores are compared by step. What a step of each recipe costs is measured afterwards, with both running at once, since
a machine's speed drifts. Each command can be run again, and goes on where it stopped.
"""

import argparse
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from scipy import optimize, stats

from benchmarks.learning import read_results, run_study
from benchmarks.tables import rewrite, table
from benchmarks.training import pace
from playfield.keywords import as_arguments
from playfield_env_client.scores import human_normalized
from playfield_lab.report.files import to_csv
from playfield_lab.report.runs import load_runs
from playfield_trainer.run.progress import SCORE_WINDOW
from playfield_trainer.run.stored import Run
from tests.support.processes import ROOT

CURVES, TRIALS = (ROOT / "studies" / "results" / f"suite-{name}.csv" for name in ("curves", "trials"))
POINTS, LAST_SHARE = 30, 0.15


def read(path):
    return [{**row, "score": float(row["score"]), "sticky": float(row["sticky"])} for row in read_results(path)]


def columns(run, *names):
    return np.array([[game[name] for name in names] for game in Run(run.path).episodes]).T


def protocol(run):
    return run.game, Run(run.path).config.game.sticky


def curve(game, sticky):
    return [(row["step"], row["score"]) for row in read(CURVES) if (row["game"], row["sticky"]) == (game, sticky)]


def keep_yardstick(folder):
    """Games that are kept already stay, unless the folder has them."""
    runs = {protocol(run): run for run in load_runs([folder]) if run.finished}
    rows = [row for row in read(CURVES) if (row["game"], row["sticky"]) not in runs]
    for (game, sticky), run in runs.items():
        for part in np.array_split(columns(run, "step", "score").T, POINTS):
            step, score = part.mean(0)
            rows.append({"game": game, "sticky": sticky, "step": round(step), "score": score})
    CURVES.write_bytes(to_csv(rows))


def steps_needed(game, sticky, score):
    """Read off the nearest curve that never falls. Also says whether the score is beyond its end.

    A curve that ends no higher than random play says nothing of any score, and gives NaN.
    """
    steps, scores = np.array(curve(game, sticky), float).T
    rising = optimize.isotonic_regression(scores).x
    levels = np.unique(rising)
    if human_normalized(game, levels[-1]) <= 0:
        return np.nan, False
    if score > levels[-1]:
        return steps[-1], True
    return np.interp(score, levels, [steps[rising == level].mean() for level in levels]), False


def ending(run):
    """The mean score of its last games, and the step at which they were played."""
    steps, scores = columns(run, "step", "score")
    count = max(SCORE_WINDOW, np.count_nonzero(steps > (1 - LAST_SHARE) * steps[-1]))
    return scores[-count:].mean(), steps[-count:].mean()


def geometric_mean(multiples):
    """With a 95% interval, if there are several."""
    logs = np.log(multiples)
    interval = stats.t.interval(0.95, len(logs) - 1, logs.mean(), stats.sem(logs)) if len(logs) > 1 else (np.nan,) * 2
    return np.exp([logs.mean(), *interval])


def trial(name, cpu_seconds, games, seeds, settings):
    folder, settings = Path("runs", "trials", name), {"sticky": 0.25, **as_arguments(settings)}
    games = games or list(dict.fromkeys(row["game"] for row in read(CURVES) if row["sticky"] == settings["sticky"]))
    study = {"games": games, "seeds": seeds, "cpu_seconds": cpu_seconds, "baseline": name, "settings": settings}
    run_study(folder, study)
    record(name, folder)


def milliseconds_a_step(run):
    """Of CPU, for the run's recipe and for 0.1.0's."""

    def cost(recipe):
        return sum(pace(run.game, recipe, "--threads=1").cpu_ms.values())

    with ThreadPoolExecutor() as pool:
        return list(pool.map(cost, [f"--config={run.path / 'config.toml'}", "--recipe=0.1.0"]))


def record(name, folder):
    runs, rows = load_runs([folder]), []
    one_of_each_game = {run.game: run for run in runs}
    costs = {game: milliseconds_a_step(run) for game, run in one_of_each_game.items()}
    for run in runs:
        (score, played), (own_cost, yardstick_cost) = ending(run), costs[run.game]
        (game, sticky), config = protocol(run), Run(run.path).config
        steps, beyond = steps_needed(game, sticky, score)
        rows.append(
            {
                "trial": name,
                "algorithm": config.algorithm,
                "game": game,
                "sticky": sticky,
                "seed": run.seed,
                "cpu_seconds": round(Run(run.path).summary["cpu_seconds"]),
                "steps": Run(run.path).steps,
                "score": score,
                "ms_a_step": own_cost,
                "yardstick_ms_a_step": yardstick_cost,
                "multiple": steps * yardstick_cost / (played * own_cost),
                "at_least": beyond,
            }
        )
        print(*rows[-1].values())
    TRIALS.write_bytes(to_csv([*rows, *(row for row in read(TRIALS) if row["trial"] != name)]))
    rewrite("recipes", text := describe(read(TRIALS)))
    print(text)


def describe(rows):
    """A line for each trial."""
    lines = []
    for name in dict.fromkeys(row["trial"] for row in rows):
        games = defaultdict(list)
        for row in rows:
            if row["trial"] == name and np.isfinite(float(row["multiple"])):
                games[row["game"]].append(row)
        # Seeds of one game are alike, so counting each would make the interval too narrow.
        of_games = [stats.gmean([float(row["multiple"]) for row in runs]) for runs in games.values()]
        mean, low, high = geometric_mean(of_games)
        each = ", ".join(f"{game} {' and '.join(map(_multiple, runs))}" for game, runs in games.items())
        lines.append([name, f"**{mean:.2f}** ({low:.2f} to {high:.2f})", each])
    return table(["Trial", "Multiple (95%)", "Each run"], lines)


def _multiple(row):
    """With a plus if the score is beyond the curve's end."""
    return f"{float(row['multiple']):.1f}{'+' if row['at_least'] == 'True' else ''}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("yardstick").add_argument("folder", type=Path)
    trying = commands.add_parser("try")
    trying.add_argument("name")
    trying.add_argument("cpu_seconds", type=int)
    trying.add_argument("settings", nargs="*")
    trying.add_argument("--games", nargs="+")
    trying.add_argument("--seeds", nargs="+", type=int, default=[1])
    recording = commands.add_parser("record")
    recording.add_argument("name")
    recording.add_argument("folder", type=Path)
    given = vars(parser.parse_args())
    {"yardstick": keep_yardstick, "try": trial, "record": record}[given.pop("command")](**given)
