"""A run's whole configuration: a preset or a stored run, with the user's settings on top."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tomli_w

from playfield.errors import InvalidArgument
from playfield.settings import build, settings_of
from playfield.spec import GameSettings
from playfield_trainer.config.presets import preset_values
from playfield_trainer.config.settings import (
    CriticSettings,
    DqnSettings,
    LearnSettings,
    PolicySettings,
    PpoSettings,
    RndSettings,
    RunSettings,
)

GROUPS = (
    RunSettings,
    GameSettings,
    LearnSettings,
    PolicySettings,
    CriticSettings,
    PpoSettings,
    RndSettings,
    DqnSettings,
)

_GROUPS_OF: dict[str, tuple[type, ...]] = {
    "ppo": (PolicySettings, CriticSettings, PpoSettings),
    "a2c": (PolicySettings, CriticSettings),
    "a3c": (PolicySettings, CriticSettings),
    "pg": (PolicySettings,),
    "dqn": (DqnSettings,),
}

FREE_ON_RESUME = {"steps", "target_score", "device", "precision", "envs", "threads"}


@dataclass(frozen=True)
class Config:
    """A group that the algorithm does not read is None."""

    run: RunSettings
    game: GameSettings
    learn: LearnSettings
    policy: PolicySettings | None
    critic: CriticSettings | None
    ppo: PpoSettings | None
    rnd: RndSettings | None
    dqn: DqnSettings | None

    @property
    def algorithm(self) -> str:
        return self.run.algo + "-rnd" * self.run.rnd

    @property
    def envs(self) -> int:
        """How many emulators an env client should run."""
        return self.run.envs or min(self.learn.batch_rollouts, 4096)

    def values(self) -> dict[str, Any]:
        groups = [group for group in dataclasses.asdict(self).values() if group]
        return {name: value for group in groups for name, value in group.items() if value is not None}

    def to_toml(self) -> str:
        return tomli_w.dumps(self.values())


def new_config(given: Mapping[str, Any], game_defaults: Mapping[str, Any] | None = None) -> Config:
    """`given` is what the user set. It overrides the preset, and is refused where it would be ignored."""
    run = build(RunSettings, given)
    used = [RunSettings, GameSettings, LearnSettings, *_GROUPS_OF[run.algo]]
    if run.rnd:
        if CriticSettings not in used:
            raise InvalidArgument(f"rnd does not apply to {run.algo}: it works with ppo, a2c and a3c")
        used.append(RndSettings)
    for name in sorted(given.keys() - settings_of(*used).keys()):
        where = "without --rnd" if name in settings_of(RndSettings) else f"by {run.algo}"
        raise InvalidArgument(f"{name} is not used {where}; leave it out")
    values = {**(game_defaults or {}), **preset_values(run.algo, run.preset, run.rnd), **given}
    groups: list[Any] = [build(group, values) if group in used else None for group in GROUPS]
    config = Config(*groups)
    if config.dqn and config.dqn.replay_start > config.dqn.replay_capacity:
        raise InvalidArgument(
            f"replay_start ({config.dqn.replay_start:,}) is above replay_capacity ({config.dqn.replay_capacity:,}), "
            "so learning would never start"
        )
    return config


def resumed_config(given: Mapping[str, Any], stored: Mapping[str, Any], run_dir: object) -> Config:
    """What is not given stays as stored, so a later change of presets leaves a run alone. A target is not kept."""
    changes = [
        f"{name} = {stored[name]}, not {value}"
        for name, value in given.items()
        if name not in FREE_ON_RESUME and stored.get(name, value) != value
    ]
    if changes:
        raise InvalidArgument(
            f"{run_dir} holds a run with {'; '.join(changes)}. To start another, pass a new --run-dir"
        )
    return new_config({name: value for name, value in stored.items() if name != "target_score"} | dict(given))
