"""One game that is played to be seen: what the policy observes, and beside it a picture for people."""

import contextlib
import dataclasses
import secrets
from typing import NamedTuple, Protocol

import numpy as np

from playfield.data.images import Pixels
from playfield.data.state import NO_STATE, State
from playfield.spec import GameSpec
from playfield_env_client.emulators import Emulators
from playfield_env_client.games import load_rom
from playfield_env_client.gym_actions import Choice
from playfield_env_client.pictures import ShownGame
from playfield_lab.launch.parcel import FUNCTION_PREFIX
from playfield_lab.trust import import_if_trusted

_ATARI_FRAMES_PER_SECOND = 60.0


class PlayedElsewhere(Exception):
    """Nothing here can make the game, though nothing is wrong with it."""


class Outcome(NamedTuple):
    reward: float
    ended: bool


class Game(Protocol):
    frames_per_second: float

    @property
    def observation(self) -> Pixels: ...

    @property
    def state(self) -> State: ...

    def picture(self) -> Pixels:
        """Grey or RGB."""

    def restart(self) -> None: ...

    def step(self, action: Choice) -> Outcome:
        """A game that ends is followed by another."""

    def close(self) -> None: ...


def _new_seed() -> int:
    return secrets.randbelow(2**31)


class _Rom:
    """ale-py gives one view of an emulator, so a twin with the same seed and actions gives the picture."""

    frames_per_second, state = _ATARI_FRAMES_PER_SECOND, NO_STATE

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

    def step(self, action: Choice) -> Outcome:
        actions = np.array([action])
        self._shown.step(actions)
        outcome = self._seen.step(actions)
        return Outcome(float(outcome.rewards[0]), bool(outcome.terminated[0] or outcome.truncated[0]))

    def close(self) -> None:
        self._open.close()


class _Gym:
    def __init__(self, spec: GameSpec) -> None:
        import_if_trusted(spec)
        self._game = ShownGame(spec)
        self.frames_per_second = self._game.frames_per_second

    @property
    def state(self) -> State:
        return self._game.state

    @property
    def observation(self) -> Pixels:
        return self._game.observation

    def picture(self) -> Pixels:
        return self._game.picture()

    def restart(self) -> None:
        self._game.reset(_new_seed())

    def step(self, action: Choice) -> Outcome:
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
    if spec.has_harness:
        raise PlayedElsewhere("this game is played by its own harness, so its picture is there")
    game: Game = _Gym(spec) if spec.is_stepped_in_python else _Rom(spec)
    try:
        game.restart()
    except BaseException:
        game.close()
        raise
    return game
