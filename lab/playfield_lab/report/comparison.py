"""Which runs are compared, on what score, and the tables that follow."""

import itertools
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from playfield_env_client.scores import human_normalized
from playfield_lab.report.estimates import Estimate, contrast, interquartile_mean
from playfield_lab.report.runs import Floats, Outcome
from playfield_lab.report.selection import select

Row = dict[str, Any]

ALL_GAMES = "all games"
_CURVE_POINTS = 100


def _mean(values: Iterable[float | None]) -> float | None:
    listed = list(values)
    return None if None in listed else statistics.fmean(value for value in listed if value is not None)


class Comparison:
    """The first variant that has a run to compare is the baseline."""

    def __init__(self, runs: Sequence[Outcome]) -> None:
        self.runs = runs
        self.games = list(dict.fromkeys(run.game for run in runs))
        axes = {run.axis for run in runs if run.config}
        self.axis = axes.pop() if len(axes) == 1 else "frames"
        """Runs whose lengths were all given as times are compared at equal time."""
        self.curve_axes = list(dict.fromkeys(["frames", "wall_seconds", self.axis]))
        self.places: dict[str, float] = {}
        self.left_out: dict[Path, str] = {}
        self.cells: dict[tuple[str, str], list[Outcome]] = {}
        """The compared runs, by game and variant."""
        for game in self.games:
            self.places[game], reasons = select([run for run in runs if run.game == game], self.axis)
            self.left_out |= reasons
        self.compared = [run for run in runs if run.path not in self.left_out]
        self.variants = {run.variant: run.parts for run in runs}
        self.baseline = (self.compared or runs)[0].variant
        for game, variant in itertools.product(self.games, self.variants):
            if cell := [run for run in self.compared if (run.game, run.variant) == (game, variant)]:
                self.cells[game, variant] = cell
        # An evaluation is of the final policy, so it compares like with like only if the runs are of one length.
        self.evaluated = bool(self.cells) and all(
            run.evaluation is not None and run.length(self.axis) < 1.05 * self.places[game]
            for (game, _), cell in self.cells.items()
            for run in cell
        )

    def score(self, run: Outcome) -> float:
        score = run.evaluation if self.evaluated else run.score_at(self.places[run.game], self.axis)
        assert score is not None
        return score

    def _scores(self, game: str, variant: str) -> list[float]:
        return [self.score(run) for run in self.cells[game, variant]]

    def _normalized(self, game: str, variant: str) -> list[float]:
        return [human_normalized(game, score) or 0.0 for score in self._scores(game, variant)]

    def _shared_games(self, variants: Iterable[str]) -> list[str]:
        return [game for game in self.games if all((game, variant) in self.cells for variant in variants)]

    def _with_human_scores(self, variants: Sequence[str]) -> list[str]:
        games = self._shared_games(variants)
        return [game for game in games if all(self.cells[game, variant][0].has_human_score for variant in variants)]

    def tables(self) -> dict[str, list[Row]]:
        return {
            "runs": list(self.run_rows()),
            "scores": list(self.score_rows()),
            "aggregates": list(self.aggregate_rows()),
            "effects": list(self.effect_rows()),
            "curves": list(self.curve_rows()),
        }

    def run_rows(self) -> Iterator[Row]:
        for run in self.runs:
            yield {
                "game": run.game,
                "variant": run.variant,
                "seed": run.seed,
                "state": "finished" if run.finished else "unfinished" if run.config else "not begun",
                "compared": run.path not in self.left_out,
                "frames": run.frames,
                "wall_seconds": run.wall_seconds,
                "cpu_seconds": run.cpu_seconds,
                "policy_lag": run.policy_lag,
                "training_score": run.score_at(run.frames),
                "evaluation_score": run.evaluation,
                "left_out_because": self.left_out.get(run.path, ""),
            }

    def score_rows(self) -> Iterator[Row]:
        for (game, variant), cell in self.cells.items():
            scores = self._scores(game, variant)
            frames = self.places[game] if self.axis == "frames" else statistics.fmean(run.frames for run in cell)
            yield {
                "game": game,
                "variant": variant,
                "seeds": len(cell),
                "frames": round(frames),
                "score": statistics.fmean(scores),
                "lowest": min(scores),
                "highest": max(scores),
                "human_normalized": statistics.fmean(self._normalized(game, variant))
                if cell[0].has_human_score
                else None,
                "cpu_seconds": _mean(run.cpu_seconds for run in cell),
                "policy_lag": _mean(run.policy_lag for run in cell),
            }

    def aggregate_rows(self) -> Iterator[Row]:
        """Over the games that have a human score and runs of every variant."""
        variants = [variant for variant in self.variants if any((game, variant) in self.cells for game in self.games)]
        games = self._with_human_scores(variants)
        for variant in variants if games else ():
            samples = [self._normalized(game, variant) for game in games]
            estimate = interquartile_mean(samples)
            yield {
                "variant": variant,
                "games": len(games),
                "runs": sum(map(len, samples)),
                "above_human": sum(statistics.fmean(sample) > 1 for sample in samples),
                "interquartile_mean": estimate.value,
                "low": estimate.low,
                "high": estimate.high,
            }

    def effect_rows(self) -> Iterator[Row]:
        for variant, parts in self.variants.items():
            if variant != self.baseline:
                yield from self._contrasts("effect", variant, [(1, variant), (-1, self.baseline)])
            if len(parts) == 2:
                weights = [(1, variant), (-1, parts[0]), (-1, parts[1]), (1, self.baseline)]
                yield from self._contrasts("interaction", variant, weights)

    def _contrasts(self, kind: str, name: str, weights: Sequence[tuple[float, str]]) -> Iterator[Row]:
        """For each game in its own points, and over all games as the mean human-normalised score."""
        variants = [variant for _, variant in weights]
        games, normed = self._shared_games(variants), self._with_human_scores(variants)
        estimates: dict[str, Estimate] = {
            game: contrast([(weight, self._scores(game, variant)) for weight, variant in weights]) for game in games
        }
        if len(normed) > 1:
            estimates[ALL_GAMES] = contrast(
                [(weight / len(normed), self._normalized(game, of)) for game in normed for weight, of in weights]
            )
        for game, (value, low, high) in estimates.items():
            row = {"kind": kind, "variant": name, "game": game, "difference": value, "low": low, "high": high}
            alike = all(self._share_schedule(of, variants) for of in (normed if game == ALL_GAMES else [game]))
            yield row | {"verdict": estimates[game].verdict if alike or low is None else "the schedules differ"}

    def _share_schedule(self, game: str, variants: Sequence[str]) -> bool:
        runs = [self.cells[game, variant][0] for variant in variants]
        return all(one.shares_schedule(other) for one, other in itertools.combinations(runs, 2))

    def curve(self, game: str, variant: str, axis: str) -> Mapping[str, Floats]:
        """Over the span that every seed has a score for."""
        cell = self.cells[game, variant]
        places = np.linspace(0, min(run.length(axis) for run in cell), _CURVE_POINTS + 1)
        scores = np.array([run.scores_at(axis, places) for run in cell])
        known = ~np.isnan(scores).any(0)
        places, scores = places[known], scores[:, known]
        return {"at": places, "score": scores.mean(0), "lowest": scores.min(0), "highest": scores.max(0)}

    def curve_rows(self) -> Iterator[Row]:
        for game, variant in self.cells:
            for axis in self.curve_axes:
                curve = self.curve(game, variant, axis)
                for point in zip(*curve.values(), strict=True):
                    yield {"game": game, "variant": variant, "axis": axis, **dict(zip(curve, point, strict=True))}
