"""Run directories and studies, as a report reads them."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from playfield.errors import InvalidArgument
from playfield.spec import NOT_ATARI
from playfield_lab.launch.cost import stored_cpu_seconds
from playfield_lab.study.record import Trial, read_evaluation, read_trials
from playfield_trainer.config.resolve import FREE_ON_RESUME, Config, new_config
from playfield_trainer.run.directory import EPISODES, METRICS, stored_settings, stored_summary
from playfield_trainer.run.progress import SCORE_WINDOW

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Run:
    """A study's run that has not begun has only the first five."""

    path: Path
    game: str
    variant: str
    parts: tuple[str, ...]
    seed: int
    config: Config | None = None
    finished: bool = False
    frames: int = 0
    wall_seconds: float = 0.0
    cpu_seconds: float | None = None
    policy_lag: float | None = None
    evaluation: float | None = None
    curve: dict[str, Floats] = field(default_factory=dict)
    """`frames`, `wall_seconds` and `score`, after each game. The score is the mean of the last 20."""

    def scores_at(self, axis: str, places: Floats) -> Floats:
        """NaN before the first game has ended and after the run has."""
        index = np.searchsorted(self.curve[axis], places, side="right")
        scores = np.concatenate([[np.nan], self.curve["score"]])[index]
        return np.where(places <= getattr(self, axis), scores, np.nan)

    def score_at(self, frames: int) -> float | None:
        score = self.scores_at("frames", np.array([frames], float))[0] if self.curve else np.nan
        return None if np.isnan(score) else float(score)


def _columns(path: Path, *names: str) -> Floats:
    """A line that a crash cut off is left out."""
    rows = []
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with contextlib.suppress(ValueError, KeyError, TypeError):
                row = json.loads(line)
                rows.append([float(row[name]) for name in names])
    return np.array(rows).reshape(-1, len(names)).T


def changes(config: Config, baseline: Config) -> dict[str, Any]:
    """The settings that decide what is learned, where they differ."""
    others = baseline.values()
    return {
        name: value
        for name, value in config.values().items()
        if others.get(name) != value and name not in {*FREE_ON_RESUME, "game", "seed", "actions"}
    }


def describe(settings: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {str(value).lower()}" for name, value in settings.items())


def _variant(config: Config) -> str:
    """For a run outside a study: its algorithm, and how it differs from its preset."""
    run = config.run
    defaults = NOT_ATARI if ":" in run.game or run.actions else {}
    preset = new_config({"algo": run.algo, "preset": run.preset, "rnd": run.rnd}, defaults)
    name = config.algorithm + " reference" * (run.preset == "reference")
    return f"{name} ({describe(differences)})" if (differences := changes(config, preset)) else name


def _load(path: Path, trial: Trial | None) -> Run:
    if (stored := stored_settings(path)) is None:
        assert trial
        return Run(path, *trial[1:])
    config, summary = new_config(stored), stored_summary(path)
    steps, seconds, scores = _columns(path / EPISODES, "step", "wall_seconds", "score")
    (lags,) = _columns(path / METRICS, "policy_lag")
    sums, ends = np.concatenate([[0], scores.cumsum()]), np.arange(1, len(scores) + 1)
    starts = np.maximum(ends - SCORE_WINDOW, 0)
    repeat = config.game.action_repeat
    return Run(
        path,
        *(trial[1:] if trial else (config.run.game, _variant(config), (), config.run.seed)),
        config=config,
        finished=summary.get("finished", False),
        frames=int(steps.max(initial=summary.get("steps", 0))) * repeat,
        wall_seconds=seconds.max(initial=summary.get("wall_seconds", 0)),
        cpu_seconds=stored_cpu_seconds(path),
        policy_lag=lags.mean() if len(lags) else None,
        evaluation=read_evaluation(path, summary.get("steps", 0)).get("mean"),
        curve={
            "frames": steps * repeat,
            "wall_seconds": seconds,
            "score": (sums[ends] - sums[starts]) / (ends - starts),
        },
    )


def _find(path: Path) -> list[tuple[Path, Trial | None]]:
    if stored_settings(path) is not None:
        name = path.resolve().name
        return [(path, next((trial for trial in read_trials(path.resolve().parent) if trial.folder == name), None))]
    return [(path / trial.folder, trial) for trial in read_trials(path)]


def load_runs(paths: Sequence[Path]) -> list[Run]:
    """Each path is a run, a study, or a folder of those. A run that is named twice counts once."""
    runs: dict[Path, Run] = {}
    for path in paths:
        found = _find(path) or [entry for child in sorted(path.iterdir()) if child.is_dir() for entry in _find(child)]
        if not found:
            raise InvalidArgument(f"{path} holds no run and no study")
        runs |= {folder.resolve(): _load(folder, trial) for folder, trial in found}
    firsts: dict[tuple[str, str], Run] = {}
    for run in runs.values():
        if run.config:
            first = firsts.setdefault((run.game, run.variant), run)
            if differences := changes(run.config, first.config or run.config):
                raise InvalidArgument(
                    f"{first.path} and {run.path} are both called {run.variant!r}, but the second has "
                    f"{describe(differences)}; report them apart"
                )
    return list(runs.values())
