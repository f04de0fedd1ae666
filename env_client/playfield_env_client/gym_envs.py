"""A user's Gymnasium env: found, made, seeded and checked."""

import contextlib
import importlib
import importlib.metadata
import math
import numbers
import sys
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from playfield.data.images import Pixels
from playfield.data.state import State
from playfield.errors import InvalidArgument, printable, suggestion
from playfield.keywords import Keywords, as_arguments
from playfield.watchdog import moved
from playfield_env_client.env_failures import FAILURES, OLD_STEP, EnvFailed, NoSecondInstance, describe
from playfield_env_client.global_random import GlobalRandom
from playfield_env_client.gym_actions import Actions, Choice
from playfield_env_client.gym_observations import Reader

T = TypeVar("T")

_LARGEST_REWARD = 1e30
_SAMPLED_STEPS = 8

_made_before: dict[str, EnvSpec] = {}
_spares: ContextVar[dict[object, "CheckedEnv"] | None] = ContextVar("spares", default=None)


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


def _run_plugins(module: str) -> None:
    """Some packages register their envs only in a hook, which Gymnasium has stopped calling."""
    for hook in importlib.metadata.entry_points(group="gymnasium.envs"):
        if hook.module.partition(".")[0] == module.partition(".")[0] and hook.attr:
            hook.load()()


def make_env(name: str, arguments: Mapping[str, Any]) -> gymnasium.Env[Any, Any]:
    """Imports no package that is not imported yet: the name may come from a trainer or a policy file."""
    module, _, env_id = name.partition(":")
    imported = module in sys.modules
    if env_id not in gymnasium.registry and imported:
        _run_plugins(module)
    if env_id not in gymnasium.registry:
        hint = suggestion(env_id, gymnasium.registry) if imported else f"; if you trust it, pass --import {module}"
        raise InvalidArgument(printable(f"no Gymnasium env {env_id!r} is registered{hint}"))
    registered = gymnasium.registry[env_id]
    try:
        env = gymnasium.make(registered, disable_env_checker=True, **arguments)
    except FAILURES as error:
        if _made_before.get(env_id) is registered:
            raise NoSecondInstance(f"cannot make another {env_id} in this process: {describe(error)}") from error
        raise EnvFailed(f"cannot make {env_id}: {describe(error)}") from error
    _made_before[env_id] = registered
    moved()
    return env


class Transition(NamedTuple):
    screen: Pixels | None
    state: State
    reward: float
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]

    @property
    def ended(self) -> bool:
        return self.terminated or self.truncated


class CheckedEnv:
    """Every call into a user's env goes through here: it is seeded, and what it returns or raises is looked at."""

    def __init__(self, name: str, env_args: Keywords = (), make: Callable[[], Any] | None = None) -> None:
        self._key, self.id = (name, env_args), name.partition(":")[2] or name
        self._make = make or (lambda: make_env(name, as_arguments(env_args)))
        self._random = GlobalRandom(0)
        self.env: gymnasium.Env[Any, Any] = self._random.call(self._make)
        self._draws_when_made = self._random.drawn_from
        try:
            self.reader = Reader(self.id, self._space("observation_space"))
            self.actions = Actions(self.id, self._space("action_space"))
        except InvalidArgument:
            self.env.close()
            raise
        self._has_masks = self.env.has_wrapper_attr("action_masks")

    @classmethod
    def open(cls, name: str, env_args: Keywords = ()) -> "CheckedEnv":
        """A spare one, if there is one."""
        return (_spares.get() or {}).pop((name, env_args), None) or cls(name, env_args)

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
            self.env.close()
            self.env = self._random.call(self._make)
        # An env may move an opponent by sampling its own action space.
        self.env.unwrapped.action_space.seed(seed)

    def reset(self, seed: int | None) -> Transition:
        return self._guarded("reset", lambda: self._reset(seed))

    def _reset(self, seed: int | None) -> Transition:
        if seed is not None:
            self._seed(seed)
        result = self._random.call(lambda: self.env.reset(seed=seed))
        observation, info = self._values(result, 2, "reset must return two values (observation, info)")
        return self._transition(observation, 0.0, False, False, info)

    def _transition(self, observation: Any, reward: float, terminated: bool, truncated: bool, info: Any) -> Transition:
        screen, features, mask = self.reader.read(observation)
        info = self._info(info)
        mask = info.get("action_mask", mask)
        if mask is None and self._has_masks and not terminated:
            mask = self.env.get_wrapper_attr("action_masks")()
        legal = None if mask is None or terminated else self.actions.mask(mask)
        if legal is None and mask is not None and not (terminated or truncated):
            raise EnvFailed(f"{self.id} has no legal action, though its game is not over")
        return Transition(screen, State(features, legal), reward, terminated, truncated, info)

    def step(self, choice: Choice) -> Transition:
        return self._guarded("step", lambda: self._step(self.actions.for_env(choice)))

    def _step(self, action: Any) -> Transition:
        result = self._random.call_step(lambda: self.env.step(action))
        observation, reward, terminated, truncated, info = self._values(result, 5, OLD_STEP)
        return self._transition(observation, self._reward(reward), bool(terminated), bool(truncated), info)

    def render(self) -> Any:
        return self._guarded("render", self.env.render)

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
            played.append(self.step(self.actions.nth_legal(len(played), played[-1].state.legal)))
        return [transition.screen for transition in played if transition.screen is not None]

    def close(self) -> None:
        spares = _spares.get()
        if spares is None or spares.setdefault(self._key, self) is not self:
            self._guarded("close", self.env.close)


@contextlib.contextmanager
def reusing_envs() -> Iterator[None]:
    """Within this, an env that is closed is kept for the next use. Some are slow to make, and some allow it once."""
    spares: dict[object, CheckedEnv] = {}
    token = _spares.set(spares)
    try:
        yield
    finally:
        _spares.reset(token)
        for env in spares.values():
            env.close()


def finite_number(value: Any) -> float | None:
    if value is None:
        return None
    scalar = value[()] if isinstance(value, np.ndarray) and value.ndim == 0 else value
    with contextlib.suppress(OverflowError):
        if isinstance(scalar, numbers.Real | np.bool_) and math.isfinite(scalar):
            return float(scalar)
    return None


def numeric_entries(info: Mapping[str, Any]) -> dict[str, float]:
    entries = {str(key): finite_number(value) for key, value in info.items()}
    return {key: number for key, number in entries.items() if number is not None}
