"""From what was typed to the run that it means: new, or one to resume."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from playfield.errors import InvalidArgument
from playfield.settings import read_toml, settings_of
from playfield_env_client.games import resolve_game
from playfield_lab.extras import require_extra
from playfield_trainer.config.resolve import GROUPS, Config, new_config, resumed_config
from playfield_trainer.config.settings import MOST_ROLLOUTS
from playfield_trainer.run.directory import default_run_dir, stored_settings


class RunPlan(NamedTuple):
    config: Config
    path: Path


def plan_run(values: Mapping[str, Any], env_clients: int = 1) -> RunPlan:
    require_extra("train", "training")
    from_file = read_toml(values["config"], GROUPS) if "config" in values else {}
    flags = {name: values[name] for name in settings_of(*GROUPS) if name in values}
    typed = flags.get("game") or from_file.get("game")
    if not typed:
        raise InvalidArgument("name a game, as in `playfield train pong`")
    game = resolve_game(typed, outside="actions" in flags | from_file)
    # A bare name only means no sticky actions by default. A "-v5" on the command line outranks the file.
    stated = game.implied if "game" in flags and any(game.implied.values()) else {}
    given = {**game.implied, **from_file, **stated, **flags, "game": game.name}

    config = None if "run_dir" in values else new_config(given, game.defaults)
    path = default_run_dir(config) if config else values["run_dir"]
    if (stored := stored_settings(path)) is not None:
        return RunPlan(resumed_config(given, stored, path), path)
    config = config or new_config(given, game.defaults)
    if env_clients > 1 and "batch_rollouts" in given:
        given = {"envs": -(-config.learn.batch_rollouts // env_clients), **given}
    elif env_clients > 1:
        # Each client keeps the emulators that one alone would have, and the batch grows to use them all.
        given = {
            "envs": config.envs,
            "batch_rollouts": min(config.learn.batch_rollouts * env_clients, MOST_ROLLOUTS),
            **given,
        }
    return RunPlan(new_config(given, game.defaults), path)
