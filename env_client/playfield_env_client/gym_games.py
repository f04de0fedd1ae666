"""Any Gymnasium env with image observations and discrete actions, made to look like an Atari game."""

import contextlib
import importlib
import sys
from collections import deque
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from playfield.data.frames import convert, make_frame, push_frame
from playfield.data.images import Pixels
from playfield.errors import InvalidArgument, first_line, suggestion
from playfield.spec import Action, GameSpec

_LAYOUTS = {(): "grey", (1,): "grey", (3,): "rgb", (4,): "rgba"}


def import_module(module: str | None) -> None:
    """Runs the module that registers an env, if one is named. It may be installed, or lie in the working directory."""
    if not module:
        return
    sys.path.append(str(Path.cwd()))
    try:
        importlib.import_module(module)
    except (ImportError, TypeError, ValueError) as error:
        raise InvalidArgument(f"cannot import {module}: {first_line(error)}") from None


def make_env(name: str) -> gymnasium.Env[Any, Any]:
    """Imports nothing: the name may come from a trainer or a policy file."""
    module, _, env_id = name.partition(":")
    if env_id not in gymnasium.registry:
        imported = module in sys.modules
        hint = suggestion(env_id, gymnasium.registry) if imported else f"; if you trust it, pass --import {module}"
        raise InvalidArgument(f"no Gymnasium env {env_id!r} is registered{hint}")
    try:
        env = gymnasium.make(gymnasium.registry[env_id], disable_env_checker=True)
    except gymnasium.error.Error as error:
        raise InvalidArgument(f"cannot make {env_id}: {first_line(error)}") from None
    space = env.observation_space
    if not (
        isinstance(space, Box) and space.dtype == np.uint8 and len(space.shape) > 1 and space.shape[2:] in _LAYOUTS
    ):
        came = f"Box of {space.dtype} {list(space.shape)}" if isinstance(space, Box) else type(space).__name__
        raise InvalidArgument(
            f"{env_id} observes a {came}; expected uint8 images, [height, width] or with 1, 3 or 4 channels last"
        )
    if not isinstance(env.action_space, Discrete):
        raise InvalidArgument(f"{env_id} has a {type(env.action_space).__name__} action space; expected Discrete")
    return env


def gym_actions(name: str) -> tuple[Action, ...]:
    with contextlib.closing(make_env(name)) as env:
        assert isinstance(env.action_space, Discrete)
        meanings = getattr(env.unwrapped, "get_action_meanings", None)
        return tuple(Action(str(meaning)) for meaning in (meanings() if meanings else range(int(env.action_space.n))))


class Preprocessed(gymnasium.Wrapper[Pixels, int, Any, Any]):
    """Does for one env what ale-py's vector env does for a ROM."""

    def __init__(self, game: GameSpec) -> None:
        super().__init__(make_env(game.name))
        assert isinstance(self.env.action_space, Discrete) and self.env.observation_space.shape
        self._game, self._first_action = game, int(self.env.action_space.start)
        self._layout = _LAYOUTS[self.env.observation_space.shape[2:]]
        self.observation_space = Box(0, 255, game.observation_shape, np.uint8)
        self.action_space = Discrete(self.env.action_space.n)  # type: ignore[assignment]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Pixels, dict[str, Any]]:
        screen, info = self.env.reset(seed=seed)
        for _ in range(self.np_random.integers(self._game.noop_max + 1)):
            screen, _, terminated, truncated, info = self.env.step(self._first_action)
            if terminated or truncated:
                screen, info = self.env.reset()
        self._frames = self._held = 0
        frame = make_frame([convert(screen, self._layout, self._game)], self._game)
        self._observation = push_frame(None, frame, self._game)
        return self._observation, {"lives": info.get("lives", 0)}

    def step(self, action: int) -> tuple[Pixels, float, bool, bool, dict[str, Any]]:
        game, total = self._game, 0.0
        screens: deque[Pixels] = deque(maxlen=2)
        for _ in range(game.action_repeat):
            if not game.sticky or self.np_random.random() >= game.sticky:
                self._held = int(action)
            screen, reward, terminated, truncated, info = self.env.step(self._first_action + self._held)
            # Copied, since an env may draw each screen into the same buffer.
            screens.append(convert(np.array(screen), self._layout, game))
            total += float(reward)
            self._frames += 1
            truncated = truncated or self._frames >= game.max_frames
            if terminated or truncated:
                break
        self._observation = push_frame(self._observation, make_frame(screens, game), game)
        return self._observation, total, terminated, truncated, {"lives": info.get("lives", 0)}
