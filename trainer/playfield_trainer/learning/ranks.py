"""What rank 0, which is the trainer, and any other learner processes say to each other."""

import tomllib

import numpy as np
import torch
from torch import distributed as dist

from playfield.spec import GameSpec
from playfield.v1 import spec_pb2
from playfield_trainer.algorithms.batch import Batch
from playfield_trainer.config.resolve import Config, new_config
from playfield_trainer.learning import team
from playfield_trainer.learning.learner import Learner


def lead(game: GameSpec, config: Config, arrays: team.Arrays | None) -> Learner:
    """The trainer's learner. Other ranks need no arguments and no run directory: this tells them everything."""
    learner = Learner(game, config)
    if arrays:
        learner.restore(arrays)
    if team.in_team():
        texts = {"game": game.to_proto().SerializeToString(), "config": config.to_toml().encode()}
        team.tell({name: np.frombuffer(text, np.uint8) for name, text in texts.items()})
        team.tell(learner.arrays())
    return learner


def follow() -> None:
    """The whole work of a rank other than 0. A run that had already finished has none."""
    if not (setup := team.hear()):
        return
    game = GameSpec.from_proto(spec_pb2.GameSpec.FromString(setup["game"].tobytes()))
    learner = Learner(game, new_config(tomllib.loads(setup["config"].tobytes().decode())))
    learner.restore(team.hear())
    while arrays := team.hear():
        steps = int(arrays.pop("steps"))
        learner.learn(Batch(**{name: torch.from_numpy(array) for name, array in arrays.items()}), steps)


def part() -> None:
    """Every rank's last call. Rank 0's ends the others' `follow`."""
    if dist.get_rank() == 0:
        team.tell({})
    dist.destroy_process_group()
