"""An emulator that only sleeps, for `simulated.py`."""

import threading
import time

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

SLOWER = 30
STEP_SECONDS = SLOWER * 0.00027


class Sleepy(gymnasium.Env):
    observation_space, action_space = Box(0, 1, (4,), np.float32), Discrete(2)
    _core = threading.Lock()
    """A process has one."""

    def reset(self, *, seed=None, options=None):
        return np.zeros(4, np.float32), {}

    def step(self, action):
        with self._core:
            time.sleep(STEP_SECONDS)
        return np.zeros(4, np.float32), 0.0, False, False, {}


gymnasium.register("Sleepy-v0", Sleepy, max_episode_steps=1000)
