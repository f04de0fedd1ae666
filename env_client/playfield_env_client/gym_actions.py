"""A Gymnasium env's actions: their branches, their names, and which of them are legal."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from playfield.data.state import Flags, first_columns, has_choice
from playfield.errors import InvalidArgument
from playfield.spec import MOST_ACTIONS
from playfield_env_client.env_failures import EnvFailed

Choice = int | list[int]
"""An index, counting from 0 wherever the env's own actions start; or with branches, one for each."""


class Actions:
    def __init__(self, env_id: str, space: gymnasium.Space[Any]) -> None:
        if not isinstance(space, Discrete | MultiDiscrete | MultiBinary):
            kind = "continuous actions" if isinstance(space, Box) else f"a {type(space).__name__} action space"
            raise InvalidArgument(f"{env_id} has {kind}; expected Discrete, MultiDiscrete or MultiBinary")
        self._env_id, self._space = env_id, space
        self._start: Any = getattr(space, "start", 0)
        if isinstance(space, MultiBinary):
            self.choices = (2,) * math.prod(space.shape)
        else:
            self.choices = tuple(np.ravel(space.n if isinstance(space, Discrete) else space.nvec).tolist())
        self.branches = self.choices if len(self.choices) > 1 else ()
        self.count, self._firsts = sum(self.choices), first_columns(self.choices)
        if self.count > MOST_ACTIONS:
            raise InvalidArgument(f"{env_id} has {self.count:,} actions, and the most is {MOST_ACTIONS:,}")

    def for_env(self, choice: Choice) -> Any:
        if isinstance(self._space, Discrete):
            return choice + self._start.item()
        return (np.reshape(choice, self._space.shape) + self._start).astype(self._space.dtype)

    def mask(self, given: Any) -> Flags | None:
        """From a flag for each action, or a sequence of flags for each branch. None where it leaves no choice."""
        nested = isinstance(given, tuple | list) and any(np.ndim(part) for part in given)
        flags = np.concatenate([np.ravel(part) for part in given]) if nested else np.ravel(given)
        if isinstance(self._space, MultiBinary) and len(flags) == len(self.choices) and flags.dtype == np.bool_:
            flags = np.column_stack([np.ones_like(flags), flags]).ravel()
        if len(flags) != self.count or flags.dtype.kind not in "biuf" or not ((flags == 0) | (flags == 1)).all():
            per_button = ", off then on for each button," if isinstance(self._space, MultiBinary) else ""
            raise EnvFailed(
                f"{self._env_id} gave a mask of {len(flags)} {flags.dtype} values; expected {self.count}{per_button} "
                "that are each true or false"
            )
        legal: Flags = flags.astype(np.bool_)
        return legal if has_choice(legal, self.choices) else None

    def allows(self, choice: Choice, legal: Flags | None) -> bool:
        return legal is None or bool(legal[np.add(self._firsts, choice)].all())

    def nth_legal(self, number: int, legal: Flags | None) -> Choice:
        """In each branch, wrapping round."""
        flags = np.ones(self.count, np.bool_) if legal is None else legal
        options = [np.flatnonzero(part) for part in np.split(flags, self._firsts[1:])]
        indices = [int(among[number % len(among)]) for among in options]
        return indices if self.branches else indices[0]

    def names(self, env: gymnasium.Env[Any, Any]) -> list[str]:
        """The env's own, unless a wrapper has changed what the actions are. Then they are numbered."""
        if self.branches:
            labels = ("off", "on") if isinstance(self._space, MultiBinary) else range(max(self.branches))
            return [f"{branch}={labels[index]}" for branch, size in enumerate(self.branches) for index in range(size)]
        while isinstance(env, gymnasium.Wrapper) and not hasattr(env, "get_action_meanings"):
            if isinstance(env, gymnasium.ActionWrapper) or env.action_space is not env.env.action_space:
                break
            env = env.env
        meanings = list(env.get_action_meanings()) if hasattr(env, "get_action_meanings") else []
        return [str(name) for name in (meanings if len(meanings) == self.count else range(self.count))]
