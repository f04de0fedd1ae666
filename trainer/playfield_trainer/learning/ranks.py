"""What rank 0, which is the trainer, and any other learner processes say to each other."""

import tomllib
from collections.abc import Collection, Iterable

from torch import distributed as dist

from playfield.errors import InvalidArgument
from playfield.settings import parse_values, settings_of
from playfield.spec import GameSpec
from playfield.v1 import spec_pb2
from playfield.watchdog import moved, watched
from playfield_trainer.config.resolve import GROUPS, Config, stored_config
from playfield_trainer.learning import team
from playfield_trainer.learning.learner import Learner
from playfield_trainer.run.archives import Arrays, as_array
from playfield_trainer.run.origin import Origin


def lead(
    game: GameSpec, config: Config, arrays: Arrays | None, replay: Iterable[Arrays] = (), origin: Origin | None = None
) -> Learner:
    """The trainer's learner. Other ranks need no run directory: this tells them everything."""
    tell = team.tell if team.in_team() else lambda _: None
    learner = Learner(game, config, origin)
    if arrays:
        learner.restore(arrays)
    tell({"game": as_array(game.to_proto().SerializeToString()), "config": as_array(config.to_toml().encode())})
    tell(learner.arrays())
    if learner.agent.replay is not None:
        for part in replay:
            learner.agent.replay.restore(part)
            tell(part)
            moved()
    tell({})
    return learner


def follow(named: Collection[str] = ()) -> None:
    """The whole work of a rank other than 0. `named` is the user's classes that its own command names."""
    if not (setup := team.hear()):
        return
    game = GameSpec.from_proto(spec_pb2.GameSpec.FromString(setup["game"].tobytes()))
    config = stored_config(parse_values(tomllib.loads(setup["config"].tobytes().decode()), settings_of(*GROUPS)))
    for setting, name in config.classes.items():
        if name not in named:
            raise InvalidArgument(f"rank 0 uses {name}; if you trust it, give every rank --{setting} {name}")
    learner = Learner(game, config)
    learner.restore(team.hear())
    while part := team.hear():
        assert learner.agent.replay is not None
        learner.agent.replay.restore(part)
    while played := team.hear():
        with watched("the learner"):
            learner.learn(played, int(played.pop("steps")), float(played.pop("done")))


def part() -> None:
    """Every rank's last call. Rank 0's ends the others' `follow`."""
    if dist.get_rank() == 0:
        team.tell({})
    dist.destroy_process_group()
