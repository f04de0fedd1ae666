"""One game that is played to be seen: what the policy observes, and beside it a picture for people."""

import contextlib
import dataclasses
import secrets
from typing import NamedTuple, Protocol

import numpy as np

from playfield.data.images import Pixels
from playfield.spec import GameSpec
from playfield_env_client.emulators import Emulators
from playfield_env_client.games import load_rom
from playfield_env_client.gym_games import GymGame
from playfield_env_client.video import _as_picture
from playfield_lab.launch.parcel import FUNCTION_PREFIX

_ATARI_FRAMES_PER_SECOND, _USUAL_FRAMES_PER_SECOND = 60.0, 15.0


class PlayedElsewhere(Exception):
    """Nothing here can make the game, though nothing is wrong with it."""


class Outcome(NamedTuple):
    reward: float
    ended: bool


class Game(Protocol):
    frames_per_second: float

    @property
    def observation(self) -> Pixels: ...

    def picture(self) -> Pixels:
        """Grey or RGB."""

    def restart(self) -> None: ...

    def step(self, action: int) -> Outcome:
        """A game that ends is followed by another."""

    def close(self) -> None: ...


def _new_seed() -> int:
    return secrets.randbelow(2**31)


class _Rom:
    """ale-py gives one view of an emulator, so a twin with the same seed and actions gives the picture."""

    frames_per_second = _ATARI_FRAMES_PER_SECOND

    def __init__(self, spec: GameSpec) -> None:
        with contextlib.ExitStack() as stack:
            self._seen = stack.enter_context(contextlib.closing(Emulators(spec, 1)))
            height, width = load_rom(spec.name).getScreenDims()
            full_size = dataclasses.replace(spec, frame_height=height, frame_width=width, color=True, stack=1)
            self._shown = stack.enter_context(contextlib.closing(Emulators(full_size, 1)))
            self._open = stack.pop_all()

    @property
    def observation(self) -> Pixels:
        return np.asarray(self._seen.observations[0])

    def picture(self) -> Pixels:
        return np.asarray(self._shown.observations[0, -1])

    def restart(self) -> None:
        seed = _new_seed()
        self._seen.reset(seed)
        self._shown.reset(seed)

    def step(self, action: int) -> Outcome:
        actions = np.array([action])
        self._shown.step(actions)
        outcome = self._seen.step(actions)
        return Outcome(float(outcome.rewards[0]), bool(outcome.terminated[0] or outcome.truncated[0]))

    def close(self) -> None:
        self._open.close()


class _Gym:
    def __init__(self, spec: GameSpec) -> None:
        self._spec, self._game = spec, GymGame(spec)
        declared = self._game._env.env.metadata.get("render_fps")
        is_rate = isinstance(declared, int | float) and 0 < declared < np.inf
        self.frames_per_second = float(declared or 0) if is_rate else _USUAL_FRAMES_PER_SECOND

    @property
    def observation(self) -> Pixels:
        return self._game.observation

    def picture(self) -> Pixels:
        return _as_picture(self._game.screen, self._game.layout, self._spec)

    def restart(self) -> None:
        self._game.reset(_new_seed())

    def step(self, action: int) -> Outcome:
        transition = self._game.step(action)
        if transition.ended:
            self._game.reset()
        return Outcome(transition.reward, transition.ended)

    def close(self) -> None:
        self._game.close()


def open_game(spec: GameSpec) -> Game:
    if spec.name.startswith(FUNCTION_PREFIX):
        raise PlayedElsewhere(
            "a Python function made this game; register it with Gymnasium, and train it by name, to see it play"
        )
    if not (spec.gym_module or spec.is_atari):
        raise PlayedElsewhere("this game is played by its own harness, so its picture is there")
    game: Game = _Gym(spec) if spec.gym_module else _Rom(spec)
    try:
        game.restart()
    except BaseException:
        game.close()
        raise
    return game
