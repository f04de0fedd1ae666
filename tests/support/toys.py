"""Small games that an algorithm can learn in seconds. Importing this registers them."""

import gymnasium
import numpy as np
import tomli_w
from gymnasium.spaces import Box, Discrete

SIZE = 36
MATCH, LOCK = "tests.support.toys:Match-v0", "tests.support.toys:Lock-v0"
SMALL = {"frame_height": SIZE, "frame_width": SIZE, "stack": 1}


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


class Steering(Match):
    action_space = Box(-1, 1, (2,))


for env in (Match, Lock, Tagged, Steering):
    gymnasium.register(f"{env.__name__}-v0", env)
