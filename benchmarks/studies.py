"""Publishes the finished runs of runs/ablation or runs/scoreboard: studies/results, and their part of docs/results.md.

python -m benchmarks.studies NAME...
"""

import io
import json
import sys
import tarfile
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.tables import PLOTS, rewrite, table
from playfield_lab.report import plots
from playfield_lab.report.comparison import ALL_GAMES, Comparison
from playfield_lab.report.files import to_csv
from playfield_lab.report.runs import load_runs
from playfield_lab.study.record import EVALUATION, MANIFEST
from playfield_trainer.run.stored import EPISODES, METRICS, SUMMARY
from tests.support.processes import ROOT, rows

RESULTS = ROOT / "studies" / "results"
RECORDS = ("config.toml", "run.json", "cost.json", SUMMARY, EPISODES, EVALUATION)


def archive(name, runs):
    """What a report reads, and no weights."""
    files = {MANIFEST: (runs[0].path.parent / MANIFEST).read_bytes()}
    for run in runs:
        files |= {f"{run.path.name}/{path.name}": path.read_bytes() for of in RECORDS for path in run.path.glob(of)}
        lags = (json.dumps({"policy_lag": row["policy_lag"]}) + "\n" for row in rows(run.path / METRICS))
        files[f"{run.path.name}/{METRICS}"] = "".join(lags).encode()
    with tarfile.open(RESULTS / f"{name}.tar.xz", "w:xz") as packed:
        for path, content in files.items():
            entry = tarfile.TarInfo(f"{name}/{path}")
            entry.size = len(content)
            packed.addfile(entry, io.BytesIO(content))


def scoreboard(comparison, tables):
    scores = sorted(tables["scores"], key=lambda row: -row["human_normalized"])
    plot = plots.intervals(scores, "game", "human_normalized", "human-normalised score", percent=True, mark=1)
    (PLOTS / "scoreboard.svg").write_bytes(plot)
    trained = {row["game"]: row["training_score"] for row in tables["runs"]}
    lines = [
        [
            row["game"],
            f"{row['score']:,.1f}",
            f"{row['human_normalized']:z.0%}",
            f"{trained[row['game']]:,.1f}",
            f"{row['cpu_seconds']:,.0f}",
        ]
        for row in scores
    ]
    (total,) = tables["aggregates"]
    return (
        table(["Game", "Evaluation", "Human-normalised", "Last 20 training games", "CPU seconds"], lines)
        + f"\n\n**{total['above_human']} of {total['games']}** games are above human. "
        f"The interquartile mean is {total['interquartile_mean']:.0%}."
    )


def draw_ablation(comparison, game):
    changed = list(comparison.variants)[1:]
    lines = -(-len(changed) // 5)
    figure, first = Figure((11, 2.3 * lines), layout="constrained"), None
    for place, variant in enumerate(changed, 1):
        axes = figure.add_subplot(lines, 5, place, sharey=first)
        plots.draw_curves(axes, comparison, game, [comparison.baseline, variant], "frames")
        first = first or axes
    figure.savefig(PLOTS / f"ablation-{game}.png", dpi=90)


def difference(row):
    """Bold where the interval leaves out zero."""
    form = "+z.0%" if row["game"] == ALL_GAMES else "+z.1f"
    text = "{:{form}} ({:{form}} to {:{form}})".format(row["difference"], row["low"], row["high"], form=form)
    return f"**{text}**" if row["verdict"] in ("higher", "lower") else text


def ablation(comparison, tables):
    scores = {(row["game"], row["variant"]): row for row in tables["scores"]}
    for game in comparison.games:
        draw_ablation(comparison, game)

    def cells(game, variant):
        row, seeds = scores[game, variant], map(comparison.score, comparison.cells[game, variant])
        return [f"{row['score']:z.1f} ({'; '.join(f'{seed:z.1f}' for seed in seeds)})", f"{row['cpu_seconds']:,.0f}"]

    games, differences = comparison.games, defaultdict(list)
    for row in tables["effects"]:
        differences[row["variant"] + ", interaction" * (row["kind"] == "interaction")].append(difference(row))
    parts = [
        table(
            ["Variant", *(heading for game in games for heading in (f"{game.title()} (each seed)", "CPU seconds"))],
            [[variant, *(cell for game in games for cell in cells(game, variant))] for variant in comparison.variants],
        ),
        table(
            [f"Difference from {comparison.baseline}", *map(str.title, games), "Both, human-normalised"],
            [[name, *row] for name, row in differences.items()],
        ),
    ]
    return "\n\n".join(parts)


def main(*names):
    for name in names:
        describe = {"ablation": ablation, "scoreboard": scoreboard}[name]
        runs = [run for run in load_runs([Path("runs", name)]) if run.finished]
        comparison = Comparison(runs)
        tables = comparison.tables()
        rewrite(name, describe(comparison, tables))
        archive(name, runs)
        for kind in ("runs", "scores", "aggregates", "effects"):
            if tables[kind]:
                (RESULTS / f"{name}-{kind}.csv").write_bytes(to_csv(tables[kind]))


if __name__ == "__main__":
    main(*sys.argv[1:])
