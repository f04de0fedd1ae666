"""What rank 0, which is the trainer, and any other learner processes say to each other."""

import tomllib

import numpy as np
import torch

from playfield.spec import GameSpec
from playfield.v1 import spec_pb2
from playfield_trainer import team
from playfield_trainer.batch import Batch
from playfield_trainer.config import Config, new_config
from playfield_trainer.learner import Learner


def lead(game: GameSpec, config: Config, arrays: team.Arrays | None) -> Learner:
    """The trainer's learner. Other ranks need no arguments and no run directory: this tells them everything."""
    team.join_team()
    learner = Learner(game, config)
    if arrays:
        learner.restore(arrays)
    if team.in_team():
        texts = {"game": game.to_proto().SerializeToString(), "config": config.to_toml().encode()}
        team.tell({name: np.frombuffer(text, np.uint8) for name, text in texts.items()})
        team.tell(learner.arrays())
    return learner


def dismiss() -> None:
    if team.in_team():
        team.tell({})
    team.leave_team()


def call_off() -> None:
    """In place of `lead`, when there is nothing to learn."""
    team.join_team()
    dismiss()


def follow() -> None:
    """The whole life of a rank other than 0."""
    team.join_team()
    if not (setup := team.hear()):
        team.leave_team()
        return
    game = GameSpec.from_proto(spec_pb2.GameSpec.FromString(setup["game"].tobytes()))
    learner = Learner(game, new_config(tomllib.loads(setup["config"].tobytes().decode())))
    learner.restore(team.hear())
    while arrays := team.hear():
        steps = int(arrays.pop("steps"))
        learner.learn(Batch(**{name: torch.from_numpy(array) for name, array in arrays.items()}), steps)
    team.leave_team()
