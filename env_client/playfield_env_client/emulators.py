"""A group of emulators that step together, behind Gymnasium's vector interface."""

from typing import Any, NamedTuple

import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from numpy.typing import NDArray

from playfield.data.images import Pixels
from playfield.errors import PlayfieldError
from playfield.spec import GameSpec
from playfield_env_client.games import atari_games
from playfield_env_client.gym_games import Preprocessed


class Outcome(NamedTuple):
    rewards: NDArray[np.float64]
    life_lost: NDArray[np.bool_]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    frames: Pixels
    """The frame that each action led to, even where the game has ended."""


def _vector_env(game: GameSpec, count: int, threads: int) -> VectorEnv[Any, Any, Any]:
    if game.gym_module:
        return SyncVectorEnv([lambda: Preprocessed(game)] * count, autoreset_mode=AutoresetMode.DISABLED)
    if not (game.is_atari and game.name in atari_games()):
        raise PlayfieldError(f"there is no emulator for {game.name!r}: its own harness plays it, through Play")
    return AtariVectorEnv(
        game.name,
        count,
        num_threads=min(threads, count),
        img_height=game.frame_height,
        img_width=game.frame_width,
        grayscale=not game.color,
        stack_num=game.stack,
        frameskip=game.action_repeat,
        maxpool=game.action_repeat > 1,
        repeat_action_probability=game.sticky,
        noop_max=game.noop_max,
        max_num_frames_per_episode=game.max_frames,
        reward_clipping=False,
    )


class Emulators:
    """`observations` are always the ones to act on next: a game that ends is restarted within the same step.

    The restart is an explicit reset. Both of ale-py's automatic ones are unfit: one inserts a filler step, and the
    other can spoil the final frame.
    """

    observations: Pixels

    def __init__(self, game: GameSpec, count: int, threads: int = 1) -> None:
        self._game, self._env = game, _vector_env(game, count, threads)
        have = getattr(self._env.single_action_space, "n", None)
        if have != len(game.actions):
            raise PlayfieldError(f"{game.name} has {have} actions here, and the policy has {len(game.actions)}")

    def reset(self, first_seed: int) -> None:
        """Emulator i gets the seed `first_seed + i`."""
        self.observations, info = self._env.reset(seed=first_seed)
        self._lives = info["lives"]

    def step(self, actions: NDArray[np.int64]) -> Outcome:
        # ale-py hangs for ever on an action that is out of range.
        if len(actions) != len(self.observations) or actions.min() < 0 or actions.max() >= len(self._game.actions):
            raise PlayfieldError(
                f"expected {len(self.observations)} actions from 0 to {len(self._game.actions) - 1}, "
                f"got {actions[:64].tolist()}"
            )
        self.observations, rewards, terminated, truncated, info = self._env.step(actions)
        outcome = Outcome(
            rewards, info["lives"] < self._lives, terminated, truncated & ~terminated, self.observations[:, -1]
        )
        self._lives = info["lives"]
        if (ended := terminated | truncated).any():
            self.observations, info = self._env.reset(options={"reset_mask": ended})
            self._lives = np.where(ended, info["lives"], self._lives)
        return outcome

    def close(self) -> None:
        self._env.close()
