"""A ROM in another mode or difficulty. ale-py's vector env has neither, so these are stepped frame by frame."""

from typing import Any

from ale_py import ALEInterface
from ale_py.env import AtariEnv

from playfield.errors import InvalidArgument, suggestion
from playfield.keywords import Keywords, as_arguments
from playfield.spec import GameSpec
from playfield_env_client.gym_envs import CheckedEnv

ALL_ACTIONS = "full_action_space"


def checked_arguments(name: str, env_args: Keywords, ale: ALEInterface) -> dict[str, Any]:
    offered: dict[str, Any] = {
        "mode": ale.getAvailableModes(),
        "difficulty": ale.getAvailableDifficulties(),
        ALL_ACTIONS: [False, True],
    }
    arguments = as_arguments(env_args)
    for key, value in arguments.items():
        if key not in offered:
            hint = suggestion(key, offered) or "; it takes mode, difficulty and full_action_space"
            raise InvalidArgument(f"a ROM has no argument {key!r}{hint}")
        if not isinstance(value, int) or value not in offered[key]:
            raise InvalidArgument(f"{key} of {name} must be one of {', '.join(map(str, offered[key]))}, not {value!r}")
    return arguments


def variant_env(game: GameSpec) -> CheckedEnv:
    def make() -> AtariEnv:
        arguments = as_arguments(game.env_args)
        return AtariEnv(
            game.name,
            mode=arguments.get("mode"),
            difficulty=arguments.get("difficulty"),
            obs_type="rgb" if game.color else "grayscale",
            frameskip=1,
            repeat_action_probability=0.0,
            full_action_space=game.all_actions,
        )

    return CheckedEnv(game.name, game.env_args, make)
