"""Small games that an algorithm can learn in seconds. Importing this registers them."""

import itertools

import gymnasium
import numpy as np
import tomli_w
from gymnasium.spaces import Box, Discrete

SIZE = 36
MATCH, LOCK = "tests.support.toys:Match-v0", "tests.support.toys:Lock-v0"
SMALL = {"frame_height": SIZE, "frame_width": SIZE, "stack": 1}
QUICK = {
    "pg": {"rollout_steps": 16, "batch_rollouts": 16},
    "dqn": {"replay_start": 500, "epsilon_steps": 2000},
}
"""For the algorithms whose presets are sized for far longer runs."""


def toy_study(folder, **keys):
    (path := folder / "toy.toml").write_text(tomli_w.dumps({"games": [MATCH], "settings": SMALL, **keys}))
    return path


class Match(gymnasium.Env):
    """Eight turns: name the third of the screen that is lit. Random play scores 2.7, perfect play 8."""

    observation_space = Box(0, 255, (SIZE, SIZE, 3), np.uint8)
    action_space = Discrete(3)

    def _show(self):
        self.lit = int(self.np_random.integers(3))
        screen = np.zeros((SIZE, SIZE, 3), np.uint8)
        screen[:, 12 * self.lit : 12 * self.lit + 12] = (250, 180, 40)
        return screen

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.turn = 0
        return self._show(), {}

    def step(self, action):
        reward, self.turn = float(action == self.lit), self.turn + 1
        return self._show(), reward, self.turn == 8, False, {}


class Lock(gymnasium.Env):
    """Twelve right actions in a row give the only reward, and a wrong one ends the game: 1 in 531,441 by chance."""

    observation_space = Box(0, 255, (SIZE, SIZE), np.uint8)
    action_space = Discrete(3)
    CODE = (2, 0, 1, 1, 2, 0, 0, 2, 1, 0, 2, 1)
    SCREENS = np.random.default_rng(0).integers(2, size=(13, 6, 6), dtype=np.uint8).repeat(6, 1).repeat(6, 2) * 255

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return self.SCREENS[0], {}

    def step(self, action):
        right = action == self.CODE[self.place]
        self.place += int(right)
        opened = self.place == len(self.CODE)
        return self.SCREENS[self.place], float(opened), opened or not right, False, {}


class Tagged(Match):
    """Each game's rewards are off 1 by an amount of its own, so a game that is counted twice shows."""

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.tag = 1 + self.np_random.random() / 1000
        return result

    def step(self, action):
        screen, reward, *rest = super().step(action)
        return screen, reward * self.tag, *rest


class _Rooms(gymnasium.Env):
    """A screen that shows only the number of the room."""

    observation_space = Box(0, 255, (SIZE, SIZE), np.uint8)
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room = self.turn = 0
        return Lock.SCREENS[0], {}

    def go(self, room, reward, terminated=False, truncated=False):
        self.room, self.turn = room, self.turn + 1
        return Lock.SCREENS[room], float(reward), terminated, truncated, {"room": room}


class Gamble(_Rooms):
    """Action 0 pays 1. Action 1 pays 10 four times in five: much more, but less often."""

    def __init__(self, scale=1.0):
        self.scale = scale

    def step(self, action):
        pay = 10 * (self.np_random.random() < 0.8) if action else 1
        return self.go(0, self.scale * pay, terminated=self.turn == 7)


class Toll(Gamble):
    """Action 0 ends the game at a cost of 10. Action 1 takes three steps that cost 1 each."""

    def step(self, action):
        if self.room == 0 and action == 0:
            return self.go(0, -10 * self.scale, terminated=True)
        return self.go(self.room + 1, -self.scale, terminated=self.room == 2)


class Delay(_Rooms):
    """Action 0 pays 0.3 at once. Action 1 pays 1 four steps later."""

    def step(self, action):
        if self.room == 0 and action == 0:
            return self.go(0, 0.3, terminated=True)
        return self.go(self.room + 1, self.room == 4, terminated=self.room == 4)


class Annuity(_Rooms):
    """Action 0 pays 1 and ends the game. Action 1 pays 0.25 and goes on, but a time limit cuts it off after two.

    A learner that takes the limit for an end prefers action 0.
    """

    def step(self, action):
        if action == 0:
            return self.go(0, 1, terminated=True)
        return self.go(0, 0.25, truncated=self.turn == 1)


class Steering(Match):
    action_space = Box(-1, 1, (2,))


for env in (Match, Lock, Tagged, Steering, Delay, Annuity):
    gymnasium.register(f"{env.__name__}-v0", env)
for env, (size, scale) in itertools.product((Gamble, Toll), {"Tiny": 1e-4, "": 1, "Huge": 1e6}.items()):
    gymnasium.register(f"{size}{env.__name__}-v0", env, kwargs={"scale": scale})
