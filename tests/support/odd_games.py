"""Gymnasium envs that are made to order, to show or do one odd thing."""

import itertools
import random

import av
import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from playfield.settings import build
from playfield.spec import GameSettings
from playfield_env_client.emulators import Emulators
from playfield_env_client.games import game_spec, registered_game
from playfield_env_client.video import write_video

_serial = itertools.count()


def spec_of(make, max_episode_steps=None, **settings):
    """Registers an env, and gives the spec of a new run on it."""
    env_id = f"Odd{next(_serial)}-v0"
    gymnasium.register(env_id, make, max_episode_steps=max_episode_steps)
    named = registered_game(f"function:{env_id}")
    return game_spec(named.name, build(GameSettings, named.defaults | settings))


def started(spec, count=1, seed=0):
    emulators = Emulators(spec, count)
    emulators.reset(seed)
    return emulators


def video_of(path, spec, played):
    write_video(path, spec, played)
    with av.open(path) as container:
        return np.array([frame.to_ndarray(format="rgb24") for frame in container.decode()])


class Slides(gymnasium.Env):
    """Shows its screens in turn, and ends on the last. Action 1 pays 1."""

    def __init__(self, *screens, high=None):
        self.screens, first = screens, screens[0]
        high = high or (1 if first.dtype == bool else 255)
        self.observation_space, self.action_space = Box(0, high, first.shape, first.dtype), Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.shown = 0
        return self.screens[0], {}

    def step(self, action):
        self.shown += 1
        return self.screens[self.shown], float(action), self.shown == len(self.screens) - 1, False, {}


class Plain(Slides):
    def __init__(self):
        super().__init__(*np.zeros((6, 36, 36), np.uint8))


class Dice(Plain):
    """Draws from the process's generators when it is made, reset and stepped, and never seeds them."""

    def __init__(self):
        super().__init__()
        self.level = random.randrange(256)

    def _roll(self):
        screen = np.zeros((36, 36), np.uint8)
        screen[0, :4] = self.level, random.randrange(256), np.random.randint(256), self.action_space.sample()
        return screen

    def reset(self, *, seed=None, options=None):
        super().reset()
        return self._roll(), {}

    def step(self, action):
        _, _, *rest = super().step(action)
        return self._roll(), self.level + random.random() + np.random.normal(), *rest
