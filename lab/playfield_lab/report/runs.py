"""Run directories and studies, as a report reads them."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from playfield.errors import InvalidArgument
from playfield.keywords import as_arguments
from playfield.spec import NOT_ATARI
from playfield_env_client.rom_variants import ALL_ACTIONS
from playfield_env_client.scores import HUMAN_MAX_FRAMES, human_normalized
from playfield_lab.study.record import Trial, read_evaluation, read_manifest
from playfield_trainer.config.resolve import Config, is_atari, new_config
from playfield_trainer.run.progress import SCORE_WINDOW
from playfield_trainer.run.stored import EPISODES, METRICS, Row, Run

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Outcome:
    """Of one run. A study's run that has not begun has only the first five."""

    path: Path
    game: str
    variant: str
    parts: tuple[str, ...]
    seed: int
    config: Config | None = None
    finished: bool = False
    frames: int = 0
    axis: str = "frames"
    """What its length was given in: `frames`, `wall_seconds` or `cpu_seconds`."""
    schedule: tuple[float, ...] = ()
    """The lengths, on that axis, that its learning rate has annealed over. Empty if it does not anneal."""
    wall_seconds: float = 0.0
    cpu_seconds: float | None = None
    policy_lag: float | None = None
    evaluation: float | None = None
    curve: dict[str, Floats] = field(default_factory=dict)
    """The three axes and `score`, after each game. The score is the mean of the last 20."""

    @property
    def has_human_score(self) -> bool:
        """Under another frame cap it is another game: in Skiing, a short one rewards doing nothing."""
        comparable = (
            self.config is not None
            and is_atari(self.config.values())
            and self.config.game.max_frames == HUMAN_MAX_FRAMES
            and as_arguments(self.config.game.env_args).keys() <= {ALL_ACTIONS}
        )
        return comparable and human_normalized(self.game, 0) is not None

    def shares_schedule(self, other: "Outcome") -> bool:
        """Lengths are rounded up to whole steps, so they need only be close. Not to anneal is a setting."""
        ours, theirs = self.schedule, other.schedule
        alike = (self.axis, len(ours)) == (other.axis, len(theirs)) and np.allclose(ours, theirs, rtol=0.05)
        return alike or not (ours and theirs)

    def length(self, axis: str) -> float:
        return float(getattr(self, axis) or 0)

    def scores_at(self, axis: str, places: Floats) -> Floats:
        """NaN before the first game has ended and after the run has."""
        index = np.searchsorted(self.curve[axis], places, side="right")
        scores = np.concatenate([[np.nan], self.curve["score"]])[index]
        return np.where(places <= self.length(axis), scores, np.nan)

    def score_at(self, place: float, axis: str = "frames") -> float | None:
        score = self.scores_at(axis, np.array([place], float))[0] if self.curve else np.nan
        return None if np.isnan(score) else float(score)


def _columns(rows: Iterable[Row], *names: str) -> Floats:
    numbers = []
    for row in rows:
        with contextlib.suppress(ValueError, KeyError, TypeError):
            numbers.append([float(row[name]) for name in names])
    return np.array(numbers).reshape(-1, len(names)).T


def changes(config: Config, baseline: Config) -> dict[str, Any]:
    """The settings that decide what is learned, where they differ."""
    ignored = {"game", "seed", "actions", "recipe"}
    if config.learn.clip_rewards and baseline.learn.clip_rewards:
        ignored.add("scale_rewards")
    dropped = {"init_from": "nothing"} if baseline.run.init_from and not config.run.init_from else {}
    return {
        name: value for name, value in baseline.differences(config.values()).items() if name not in ignored
    } | dropped


def describe(settings: dict[str, Any]) -> str:
    def one(name: str, value: object) -> str:
        return (", ".join(value) or f"no {name}") if isinstance(value, tuple) else f"{name} = {str(value).lower()}"

    return ", ".join(one(name, value) for name, value in settings.items())


def preset_of(config: Config) -> Config:
    """The run with none of the user's settings. How a game that is not a ROM is seen counts as its own."""
    values = config.values()
    chosen: dict[str, Any] = {
        name: values[name] for name in ("game", "actions", "algo", "preset", "recipe", "rnd") if name in values
    }
    seen = {
        name: values[name]
        for name in ("color", "channels", "pixel_max", "frame_height", "frame_width", "stack", "features", "screen")
    }
    return new_config(chosen, {} if is_atari(values) else NOT_ATARI | seen)


def _variant(config: Config) -> str:
    """For a run outside a study: its algorithm, and how it differs from its preset."""
    name = f"{config.algorithm} reference" if config.run.preset == "reference" else config.algorithm
    differences = changes(config, preset_of(config))
    return f"{name} ({describe(differences)})" if differences else name


def _load(run: Run, trial: Trial | None) -> Outcome:
    if not run.begun:
        assert trial
        return Outcome(run.path, *trial[1:])
    config, summary = run.config, run.summary
    games = ({"cpu_seconds": np.inf, **row} for row in run.rows(EPISODES))
    steps, seconds, cpu_seconds, scores = _columns(games, "step", "wall_seconds", "cpu_seconds", "score")
    (lags,) = _columns(run.rows(METRICS), "policy_lag")
    sums, ends = np.concatenate([[0], scores.cumsum()]), np.arange(1, len(scores) + 1)
    starts = np.maximum(ends - SCORE_WINDOW, 0)
    repeat = config.game.action_repeat
    measure = config.run.measure
    lengths = [*(length for _, length in summary.get("earlier_lengths", ())), config.run.limits[measure]]
    axis, unit = ("frames", repeat) if measure == "steps" else (measure, 1)
    return Outcome(
        run.path,
        *(trial[1:] if trial else (config.run.game, _variant(config), (), config.run.seed)),
        config=config,
        finished=run.finished,
        frames=int(steps.max(initial=summary.get("steps", 0))) * repeat,
        axis=axis,
        schedule=tuple(length * unit for length in lengths) if config.learn.anneal else (),
        wall_seconds=seconds.max(initial=summary.get("wall_seconds", 0)),
        cpu_seconds=run.cpu_seconds,
        policy_lag=lags.mean() if len(lags) else None,
        evaluation=read_evaluation(run.path, summary.get("steps", 0)).get("mean"),
        curve={
            "frames": steps * repeat,
            "wall_seconds": seconds,
            "cpu_seconds": cpu_seconds,
            "score": (sums[ends] - sums[starts]) / (ends - starts),
        },
    )


def _find(path: Path) -> list[tuple[Run, Trial | None]]:
    if Run(path).begun:
        fellows = read_manifest(path.resolve().parent).trials
        return [(Run(path), next((trial for trial in fellows if trial.folder == path.resolve().name), None))]
    return [(Run(path / trial.folder), trial) for trial in read_manifest(path).trials]


def _told_apart(runs: Iterable[Outcome]) -> Iterator[Outcome]:
    """Runs of one name and game can still differ, as when they are of two recipes or two studies."""
    firsts: dict[tuple[str, str], Config] = {}
    for run in runs:
        differences = changes(run.config, firsts.setdefault((run.game, run.variant), run.config)) if run.config else {}
        yield (
            dataclasses.replace(run, variant=f"{run.variant} ({describe(differences)})", parts=())
            if differences
            else run
        )


def load_runs(paths: Sequence[Path]) -> list[Outcome]:
    """Each path is a run, a study, or a folder of those. A run that is named twice counts once."""
    runs: dict[Path, Outcome] = {}
    for path in paths:
        found = _find(path) or [entry for child in sorted(path.iterdir()) if child.is_dir() for entry in _find(child)]
        if not found:
            raise InvalidArgument(f"{path} holds no run and no study")
        runs |= {run.path.resolve(): _load(run, trial) for run, trial in found}
    return list(_told_apart(runs.values()))
