"""A run's whole configuration: a preset or a stored run, with the user's settings on top."""

import contextlib
import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import tomli_w

from playfield.errors import InvalidArgument
from playfield.keywords import merged
from playfield.settings import ALWAYS_STORED, FROM_RECIPE, build, settings_of, with_absent
from playfield.spec import GameSettings
from playfield.watchdog import Stalls
from playfield_trainer.config.algorithms import (
    ALGORITHM_GROUPS,
    ALGORITHMS,
    Algorithm,
    CriticSettings,
    DqnSettings,
    RndCriticSettings,
    RndSettings,
    TargetSettings,
    TraceSettings,
    algorithm_named,
)
from playfield_trainer.config.recipes import RECIPES, default_algo, preset_values
from playfield_trainer.config.settings import ENDLESS, LENGTHS, AdamwSettings, LearnSettings, RunSettings

T = TypeVar("T")

_ALWAYS = (RunSettings, GameSettings, LearnSettings, Stalls)
GROUPS = (*_ALWAYS, AdamwSettings, *ALGORITHM_GROUPS, RndSettings, RndCriticSettings)

BATCHES = ("batch_rollouts", "envs", "minibatch", "replay_batch")
"""What `batch_scale` multiplies."""
_LEAST_ROWS_A_THREAD = 16

FREE_ON_RESUME = {
    *LENGTHS,
    "target_score",
    "keep_every",
    "device",
    "precision",
    "envs",
    "env_processes",
    "threads",
    "stall_seconds",
}


@dataclass(frozen=True)
class Config:
    groups: Mapping[type, Any]
    """Only those that this run reads."""

    def __getitem__(self, group: type[T]) -> T:
        settings: T = self.groups[group]
        return settings

    @property
    def run(self) -> RunSettings:
        return self[RunSettings]

    @property
    def game(self) -> GameSettings:
        return self[GameSettings]

    @property
    def learn(self) -> LearnSettings:
        return self[LearnSettings]

    @property
    def algorithm(self) -> str:
        return f"{self.run.algo}-rnd" if self.run.rnd else self.run.algo

    @property
    def envs(self) -> int:
        """How many emulators an env client should run."""
        return self.run.envs or min(self.learn.batch_rollouts, 4096)

    def learner_threads(self, cores: int, *, slow_pictures: bool) -> int:
        """A synchronous learner has the machine to itself while it runs. One that overlaps takes its share of the work:
        its threads wait for each other at every operation, so one without a core stalls them all.

        `slow_pictures` are those learned on a CPU in float32, which makes DQN's learner half of the work or more.
        """
        values = self.values()
        rows = values.get("minibatch") or values.get("replay_batch") or self.batch_steps
        share = math.ceil(2 * cores / 3) if slow_pictures and self.run.algo == "dqn" else cores // 2
        return self.run.threads or max(1, min(share if self.learn.max_lag else cores, rows // _LEAST_ROWS_A_THREAD))

    @property
    def batch_steps(self) -> int:
        return self.learn.batch_rollouts * self.learn.rollout_steps

    @property
    def classes(self) -> dict[str, str]:
        """The settings that name a class of the user's own."""
        return {
            name: value for name, value in [("algo", self.run.algo), ("network", self.learn.network)] if ":" in value
        }

    def describe_rewards(self) -> str:
        if self.learn.clip_rewards:
            treated = "cut to their sign"
        elif self.learn.scale_rewards:
            treated = "divided by one running scale, which keeps their proportions"
        else:
            treated = "learned as they come"
        return f"rewards are {treated}; scores stay raw"

    def values(self) -> dict[str, Any]:
        """As a file holds them."""
        values = {name: value for group in self.groups.values() for name, value in dataclasses.asdict(group).items()}
        return {
            name: str(value) if isinstance(value, Path) else value
            for name, value in values.items()
            if value is not None
        }

    def to_toml(self) -> str:
        return tomli_w.dumps(self.values())

    def differences(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `values` that would make this another run."""
        own = self.values()
        return {
            name: value
            for name, value in values.items()
            if name not in FREE_ON_RESUME and own.get(name) != (str(value) if isinstance(value, Path) else value)
        }


def _rnd_groups(algorithm: Algorithm) -> list[type]:
    return [RndSettings, RndCriticSettings] if CriticSettings in algorithm.groups else [RndSettings]


def _groups_read(values: Mapping[str, Any]) -> list[type]:
    algorithm = algorithm_named(values["algo"])
    groups = [*_ALWAYS, *algorithm.groups]
    if values["algo"] in ALGORITHMS and TargetSettings in groups:
        groups.remove(TraceSettings if values.get("target_network", True) else TargetSettings)
    if values.get("optimizer") == "adamw":
        groups.append(AdamwSettings)
    if values.get("rnd"):
        if not algorithm.takes_rnd:
            takers = ", ".join(name for name, other in ALGORITHMS.items() if other.takes_rnd)
            raise InvalidArgument(f"rnd does not apply to {values['algo']}: it works with {takers}")
        groups += _rnd_groups(algorithm)
    return groups


def _refuse_unread(given: Mapping[str, Any], groups: list[type], algo: str) -> None:
    if unread := given.keys() - settings_of(*groups).keys():
        name, where = min(unread), f"by {algo}"
        if name in settings_of(RndSettings, RndCriticSettings) and RndSettings not in groups:
            where = "without --rnd"
        elif name in settings_of(AdamwSettings):
            where = "without --optimizer adamw"
        elif DqnSettings in groups and name in settings_of(TraceSettings, TargetSettings):
            where = "with a target network" if TargetSettings in groups else "without a target network"
        raise InvalidArgument(f"{name} is not used {where}; leave it out")


def is_atari(values: Mapping[str, Any]) -> bool:
    return ":" not in values.get("game", "") and not values.get("actions")


def is_whole_run_of_0_1(values: Mapping[str, Any]) -> bool:
    """Such a config.toml names no recipe, and still has to give the run that it was written for."""
    with contextlib.suppress(InvalidArgument):
        return "recipe" not in values and bool(stored_config(values))
    return False


def overridden(values: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A length that is given replaces the whole of the earlier one, whatever that was measured in."""
    if given.keys().isdisjoint(LENGTHS):
        return merged(values, given)
    return merged({name: value for name, value in values.items() if name not in LENGTHS} | {"steps": ENDLESS}, given)


def reads_all(algo: str, given: Mapping[str, Any]) -> bool:
    algorithm = ALGORITHMS[algo]
    read = [*algorithm.groups, *_rnd_groups(algorithm)]
    unread = settings_of(*ALGORITHM_GROUPS, RndCriticSettings).keys() - settings_of(*read).keys()
    return unread.isdisjoint(given) and (algorithm.takes_rnd or not given.get("rnd"))


def chosen_algo(given: Mapping[str, Any]) -> str:
    """The one that is named, or else the recipe's best for such a run."""
    recipe, is_fast = given.get("recipe", RECIPES[-1]), given.get("preset", "fast") == "fast"
    best = default_algo(recipe, fast_on_atari=is_fast and "game" in given and is_atari(given))
    return given.get("algo") or (best if reads_all(best, given) else default_algo(recipe))


def _scaled(preset: Mapping[str, Any], scale: int) -> dict[str, Any]:
    """Adam's rate grows with the root of the batch (Malladi et al. 2022)."""
    batches = {name: preset[name] * scale for name in BATCHES if name in preset}
    return {**preset, **batches, "learning_rate": preset["learning_rate"] * math.sqrt(scale)}


def new_config(given: Mapping[str, Any], game_defaults: Mapping[str, Any] | None = None) -> Config:
    """`given` is what the user set. It overrides the preset, and is refused where it would be ignored."""
    defaults = {name: known.default for name, known in settings_of(*GROUPS).items() if known.default is not FROM_RECIPE}
    chosen, algo = defaults | dict(given), chosen_algo(given)
    seen = build(GameSettings, {**(game_defaults or {}), **given})
    traits = {
        "other_games": not is_atari(given),
        "small_games": not is_atari(given) and not seen.has_picture,
        "rnd": chosen["rnd"],
        "with_target": given.get("target_network", not given.keys().isdisjoint(settings_of(TargetSettings))),
    }
    preset = preset_values(chosen["recipe"], chosen["preset"], algo, [name for name in traits if traits[name]])
    preset = _scaled(preset, chosen["batch_scale"])
    later = {name: known.absent for name, known in settings_of(*GROUPS).items() if known.absent is not ALWAYS_STORED}
    values = overridden({**later, **defaults, **(game_defaults or {}), **preset, "algo": algo}, given)
    if not seen.screen and "stack" not in given:
        values["stack"] = 1
    _refuse_unread(given, _groups_read(values), algo)
    return stored_config(values)


def stored_config(stored: Mapping[str, Any]) -> Config:
    """Exactly as it was stored, by whichever release. No preset and no default has a say."""
    if "algo" not in stored:
        raise InvalidArgument("algo is missing")
    return Config({group: build(group, with_absent(stored, group)) for group in _groups_read(stored)})


def resumed_config(given: Mapping[str, Any], stored: Config, run_dir: object) -> Config:
    """What is not given stays as stored. Only a run that is made longer gives up its target."""
    values = stored.values()
    if differences := stored.differences(given):
        changes = "; ".join(
            f"{name} = {values.get(name, 'nothing')}, not {value}" for name, value in differences.items()
        )
        raise InvalidArgument(f"{run_dir} holds a run with {changes}. To start another, pass a new --run-dir")
    if any(given[name] > values.get(name, 0) for name in LENGTHS if name in given):
        values.pop("target_score", None)
    return stored_config(overridden(values, given))
