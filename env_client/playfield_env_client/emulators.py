"""A group of emulators that step together, whether they run a ROM or a Gymnasium env."""

import contextlib
from typing import NamedTuple

import numpy as np
from ale_py.vector_env import AtariVectorEnv
from numpy.typing import NDArray

from playfield.data.images import Pixels
from playfield.data.state import NO_STATE, Flags, State, stack_states
from playfield.errors import PlayfieldError
from playfield.spec import GameSpec
from playfield_env_client.games import atari_games
from playfield_env_client.gym_envs import numeric_entries
from playfield_env_client.gym_games import GymGame


class Outcome(NamedTuple):
    rewards: NDArray[np.float64]
    life_lost: Flags
    terminated: Flags
    truncated: Flags
    frames: Pixels
    """The frame that each action led to, even where the game has ended."""
    infos: dict[int, dict[str, float]]
    """For each Gymnasium env whose game ended, the numbers in its last `info`."""
    state: State
    """What went with `frames`."""


class _Stepped(NamedTuple):
    observations: Pixels
    rewards: NDArray[np.float64]
    terminated: Flags
    truncated: Flags
    infos: dict[int, dict[str, float]]


class _Roms:
    """A restart is an explicit reset. Both of ale-py's automatic ones are unfit: one inserts a filler step, and the
    other can spoil the final frame."""

    lives: NDArray[np.float64]
    state = NO_STATE

    def __init__(self, game: GameSpec, count: int, threads: int) -> None:
        if not (game.is_atari and game.name in atari_games()):
            raise PlayfieldError(f"there is no emulator for {game.name!r}: its own harness plays it, through Play")
        self._env = AtariVectorEnv(
            game.name,
            count,
            num_threads=min(threads, count),
            img_height=game.frame_height,
            img_width=game.frame_width,
            grayscale=not game.color,
            stack_num=game.stack,
            frameskip=game.action_repeat,
            maxpool=game.pools_screens,
            repeat_action_probability=game.sticky,
            noop_max=game.noop_max,
            max_num_frames_per_episode=game.max_frames,
            full_action_space=game.all_actions,
            reward_clipping=False,
        )
        if (have := len(self._env.ale.get_action_set())) != len(game.actions):
            self.close()
            raise PlayfieldError(f"{game.name} has {have} actions here, and the policy has {len(game.actions)}")

    def reset(self, first_seed: int) -> Pixels:
        observations, info = self._env.reset(seed=first_seed)
        self.lives = info["lives"]
        return np.asarray(observations)

    def restart(self, ended: Flags) -> Pixels:
        observations, info = self._env.reset(options={"reset_mask": ended})
        self.lives = np.where(ended, info["lives"], self.lives)
        return np.asarray(observations)

    def step(self, actions: NDArray[np.int64]) -> _Stepped:
        observations, rewards, terminated, truncated, info = self._env.step(actions)
        self.lives = info["lives"]
        return _Stepped(observations, rewards, terminated, truncated, {})

    def close(self) -> None:
        self._env.close()


class _GymGames:
    def __init__(self, game: GameSpec, count: int) -> None:
        with contextlib.ExitStack() as stack:
            self._games = [stack.enter_context(contextlib.closing(GymGame(game))) for _ in range(count)]
            self.close = stack.pop_all().close

    @property
    def lives(self) -> NDArray[np.float64]:
        return np.array([game.lives for game in self._games])

    @property
    def state(self) -> State:
        return stack_states([game.state for game in self._games])

    def _observations(self) -> Pixels:
        return np.array([game.observation for game in self._games])

    def reset(self, first_seed: int) -> Pixels:
        for seed, game in enumerate(self._games, first_seed):
            game.reset(seed)
        return self._observations()

    def restart(self, ended: Flags) -> Pixels:
        for index in np.flatnonzero(ended):
            self._games[index].reset()
        return self._observations()

    def step(self, actions: NDArray[np.int64]) -> _Stepped:
        steps = [game.step(action) for game, action in zip(self._games, actions.tolist(), strict=True)]
        return _Stepped(
            self._observations(),
            rewards=np.array([step.reward for step in steps]),
            terminated=np.array([step.terminated for step in steps]),
            truncated=np.array([step.truncated for step in steps]),
            infos={index: numeric_entries(step.info) for index, step in enumerate(steps) if step.ended},
        )


class Emulators:
    """`observations` are always the ones to act on next: a game that ends is restarted within the same step."""

    observations: Pixels
    state: State

    def __init__(self, game: GameSpec, count: int, threads: int = 1) -> None:
        self._game = game
        self._group = _GymGames(game, count) if game.is_stepped_in_python else _Roms(game, count, threads)

    def reset(self, first_seed: int) -> None:
        """Emulator i gets the seed `first_seed + i`."""
        self.observations, self.state = self._group.reset(first_seed), self._group.state
        self._must_fire = np.zeros(len(self.observations), np.bool_)

    def step(self, actions: NDArray[np.int64]) -> Outcome:
        """`actions` is `[N]`, or `[N, branches]`."""
        self._check(actions)
        if self._game.fire_after_life:
            actions = np.where(self._must_fire, self._game.fire_action or 0, actions)
        lives = self._group.lives
        self.observations, rewards, terminated, truncated, infos = self._group.step(actions)
        life_lost, ended = self._group.lives < lives, terminated | truncated
        frames, self.state = self.observations[:, -1], self._group.state
        outcome = Outcome(rewards, life_lost, terminated, truncated & ~terminated, frames, infos, self.state)
        self._must_fire = life_lost & ~ended
        if ended.any():
            self.observations, self.state = self._group.restart(ended), self._group.state
        return outcome

    def _check(self, actions: NDArray[np.int64]) -> None:
        # ale-py hangs for ever on an action that is out of range.
        game = self._game
        shape = (len(self.observations), len(game.branches)) if game.branches else (len(self.observations),)
        if actions.shape != shape or actions.min() < 0 or (actions >= game.choices).any():
            raise PlayfieldError(
                f"expected {len(self.observations)} actions from 0 to {' x '.join(str(n - 1) for n in game.choices)}, "
                f"got {actions[:64].tolist()}"
            )

    def close(self) -> None:
        self._group.close()
