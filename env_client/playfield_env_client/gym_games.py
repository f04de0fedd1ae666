"""Any Gymnasium env with image observations and discrete actions, made to look like an Atari game."""

import contextlib
import importlib
import math
import numbers
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from playfield.data.frames import convert, make_frame, push_frame
from playfield.data.images import Pixels
from playfield.errors import InvalidArgument, PlayfieldError, printable, suggestion
from playfield.spec import GameSpec
from playfield.watchdog import moved
from playfield_env_client.env_failures import FAILURES, OLD_STEP, EnvFailed, describe
from playfield_env_client.global_random import GlobalRandom
from playfield_env_client.gym_spaces import Screens, discrete_actions, screen_layout

T = TypeVar("T")

_LARGEST_REWARD = 1e30
_SAMPLED_STEPS = 8

_made_before: dict[str, EnvSpec] = {}


def import_module(module: str | None) -> None:
    """Runs the module that registers an env, if one is named. It may be installed, or lie in the working directory."""
    if not module:
        return
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        # A level that the module draws at random must be the same one in every process.
        GlobalRandom(0).call(lambda: importlib.import_module(module))
    except FAILURES as error:
        raise InvalidArgument(f"cannot import {module}: {describe(error)}") from error


def make_env(name: str) -> gymnasium.Env[Any, Any]:
    """Imports nothing: the name may come from a trainer or a policy file."""
    module, _, env_id = name.partition(":")
    if env_id not in gymnasium.registry:
        imported = module in sys.modules
        hint = suggestion(env_id, gymnasium.registry) if imported else f"; if you trust it, pass --import {module}"
        raise InvalidArgument(printable(f"no Gymnasium env {env_id!r} is registered{hint}"))
    registered = gymnasium.registry[env_id]
    try:
        env = gymnasium.make(registered, disable_env_checker=True)
    except FAILURES as error:
        if _made_before.get(env_id) is registered:
            hint = "several instances must be able to share a process"
            raise EnvFailed(f"cannot make a second {env_id}: {describe(error)}; {hint}") from error
        raise EnvFailed(f"cannot make {env_id}: {describe(error)}") from error
    _made_before[env_id] = registered
    moved()
    return env


class Transition(NamedTuple):
    screen: Pixels
    reward: float
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]

    @property
    def ended(self) -> bool:
        return self.terminated or self.truncated


class CheckedEnv:
    """Every call into a user's env goes through here: it is seeded, and what it returns or raises is looked at."""

    def __init__(self, name: str) -> None:
        self._name, self.id = name, name.partition(":")[2]
        self._random = GlobalRandom(0)
        self.env = self._random.call(lambda: make_env(name))
        self._draws_when_made = self._random.drawn_from
        try:
            self.screens = Screens(self.id, self._space("observation_space"))
            self.actions = discrete_actions(self.id, self._space("action_space"))
        except InvalidArgument:
            self.close()
            raise

    def _space(self, name: str) -> Any:
        if getattr(self.env, name, None) is None:
            raise InvalidArgument(f"{self.id} declares no {name}")
        return getattr(self.env, name)

    def _guarded(self, what: str, call: Callable[[], T]) -> T:
        try:
            result = call()
        except EnvFailed:
            raise
        except FAILURES as error:
            raise EnvFailed(f"{self.id} failed in {what}: {describe(error)}") from error
        moved()
        return result

    def _seed(self, seed: int) -> None:
        self._random = GlobalRandom(seed)
        if self._draws_when_made:
            self.close()
            self.env = self._random.call(lambda: make_env(self._name))
        # An env may move an opponent by sampling its own action space.
        self.env.unwrapped.action_space.seed(seed)

    def reset(self, seed: int | None) -> Transition:
        return self._guarded("reset", lambda: self._reset(seed))

    def _reset(self, seed: int | None) -> Transition:
        if seed is not None:
            self._seed(seed)
        result = self._random.call(lambda: self.env.reset(seed=seed))
        observation, info = self._values(result, 2, "reset must return two values (observation, info)")
        return Transition(self.screens.checked(observation), 0.0, False, False, self._info(info))

    def step(self, action: int) -> Transition:
        """`action` counts from 0, wherever the env's own actions start."""
        return self._guarded("step", lambda: self._step(self.actions[action]))

    def _step(self, action: int) -> Transition:
        result = self._random.call_step(lambda: self.env.step(action))
        observation, reward, terminated, truncated, info = self._values(result, 5, OLD_STEP)
        screen = self.screens.checked(observation)
        return Transition(screen, self._reward(reward), bool(terminated), bool(truncated), self._info(info))

    def _values(self, result: Any, count: int, rule: str) -> Any:
        several = isinstance(result, tuple | list)
        if not several or len(result) != count:
            raise EnvFailed(f"{self.id}: {rule}, not {len(result) if several else f'one {type(result).__name__}'}")
        return result

    def _reward(self, reward: Any) -> float:
        is_number = type(reward) is float or (hasattr(reward, "__float__") and np.ndim(reward) == 0)
        if not (is_number and abs(float(reward)) < _LARGEST_REWARD):
            raise EnvFailed(f"{self.id} returned the reward {printable(repr(reward)[:60])}; expected one finite number")
        return float(reward)

    def _info(self, info: Any) -> Mapping[str, Any]:
        if not isinstance(info, Mapping):
            raise EnvFailed(f"{self.id} returned a {type(info).__name__} as its info; expected a dict")
        # An env may keep one dict, and change it.
        return dict(info)

    def sample_screens(self) -> list[Pixels]:
        played = [self.reset(0)]
        while len(played) <= _SAMPLED_STEPS and not played[-1].ended:
            played.append(self.step(len(played) % len(self.actions)))
        return [transition.screen for transition in played]

    def close(self) -> None:
        self._guarded("close", self.env.close)


def _finite_number(value: Any) -> float | None:
    if value is None:
        return None
    scalar = value[()] if isinstance(value, np.ndarray) and value.ndim == 0 else value
    with contextlib.suppress(OverflowError):
        if isinstance(scalar, numbers.Real | np.bool_) and math.isfinite(scalar):
            return float(scalar)
    return None


def numeric_entries(info: Mapping[str, Any]) -> dict[str, float]:
    entries = {str(key): _finite_number(value) for key, value in info.items()}
    return {key: number for key, number in entries.items() if number is not None}


class GymGame:
    """Does for one env what ale-py's vector env does for a ROM."""

    observation: Pixels
    screen: Pixels
    """The newest, as the env drew it but with its channels last."""

    def __init__(self, game: GameSpec) -> None:
        self._game, self._env = game, CheckedEnv(game.name)
        self._rng = np.random.default_rng()
        self._frames = self._held = 0
        self.lives = 0.0
        self.action_count = len(self._env.actions)
        self.layout, channels = screen_layout(self._env.id, self._env.screens.shape, game.channels)
        planes = channels if self.layout == "planes" else 0
        if planes != game.planes:
            self.close()
            raise PlayfieldError(f"{game.name} has {channels} planes here, and the policy has {game.planes or 'none'}")

    def _frame(self, screens: Sequence[Pixels]) -> Pixels:
        """`screens` are the newest first."""
        if self._game.channels == "first":
            screens = [np.ascontiguousarray(screen.transpose(1, 2, 0)) for screen in screens]
        self.screen = screens[0]
        return make_frame([convert(screen, self.layout, self._game) for screen in screens], self._game)

    def reset(self, seed: int | None = None) -> Transition:
        if seed is not None:
            # Not the env's own generator, which it may never seed, nor one that gives the same numbers.
            self._rng = np.random.default_rng([seed, 1])
        last = self._env.reset(seed)
        for _ in range(self._rng.integers(self._game.noop_max + 1)):
            last = self._env.step(0)
            if last.ended:
                last = self._env.reset(None)
        self._frames = self._held = 0
        self.lives = _finite_number(last.info.get("lives")) or 0.0
        self.observation = push_frame(None, self._frame([last.screen]), self._game)
        return last

    def step(self, action: int) -> Transition:
        """The last of the env's steps, with the reward of them all."""
        game, total = self._game, 0.0
        screens: deque[Pixels] = deque(maxlen=2 if game.max_pool else 1)
        for _ in range(game.action_repeat):
            if not game.sticky or self._rng.random() >= game.sticky:
                self._held = action
            last = self._env.step(self._held)
            screens.appendleft(last.screen)
            total += last.reward
            # An env may report its lives only now and then.
            lives = _finite_number(last.info.get("lives"))
            self.lives = self.lives if lives is None else lives
            self._frames += 1
            if last.ended or self._frames >= game.max_frames:
                break
        self.observation = push_frame(self.observation, self._frame(screens), game)
        return last._replace(reward=total, truncated=last.truncated or self._frames >= game.max_frames)

    def close(self) -> None:
        self._env.close()
