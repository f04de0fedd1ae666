"""Small games such as people bring: grids, vectors, several buttons, legal moves. Importing registers them."""

import os
import time

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple


class Dials(gymnasium.Env):
    """Eight turns. Set one dial to the third that is lit, and another by the sign of a tiny reading. Best: 16.

    The first dial cannot stay where it is, which is never the lit third, and the game fails if it is left there.
    """

    observation_space = Dict(
        {
            "lamp": Box(-1, 1, (2, 6, 6), np.float32),
            "sensors": Tuple([Box(-np.inf, np.inf, (2,)), Discrete(3, start=1)]),
            "note": Text(9),
        }
    )
    action_space = MultiDiscrete([3, 2], start=[1, 0])

    def __init__(self, turns=8):
        self.turns = turns

    def _show(self):
        self.lit, self.sign = (self.dial + self.np_random.integers(2)) % 3 + 1, self.np_random.integers(2)
        lamp = np.full((2, 6, 6), -1, np.float32)
        lamp[1, :, 2 * self.lit - 2 : 2 * self.lit] = 0.5
        readings = np.float32([1e-4 * (2 * self.sign - 1), 1e6 * self.np_random.normal()])
        observation = {"lamp": lamp, "sensors": (readings, self.dial), "note": "hello"}
        return observation, {"action_mask": (np.arange(1, 4) != self.dial, np.ones(2, np.int8))}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.turn, self.dial = 0, 1
        return self._show()

    def step(self, action):
        assert self.action_space.contains(action) and action[0] != self.dial, "an illegal action"
        reward = float(action[0] == self.lit) + float(action[1] == self.sign)
        self.turn, self.dial = self.turn + 1, int(action[0])
        observation, info = self._show()
        return observation, reward, False, self.turn == self.turns, info


class Buttons(gymnasium.Env):
    """Four turns: copy five lights. Random play scores 10, and the best 20."""

    observation_space = action_space = MultiBinary(5)

    def _show(self):
        self.lights = self.np_random.integers(2, size=5, dtype=np.int8)
        return self.lights

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.turn = 0
        return self._show(), {}

    def step(self, action):
        reward, self.turn = float((action == self.lights).sum()), self.turn + 1
        return self._show(), reward, self.turn == 4, False, {}


class Noughts(gymnasium.Env):
    """Noughts and crosses against random moves: 1 for a win and -1 for a loss. Random play scores 0.3."""

    observation_space, action_space = Box(-1, 1, (3, 3), np.int8), Discrete(9)
    LINES = np.array([[0, 1, 2], [3, 4, 5], [6, 7, 8], [0, 3, 6], [1, 4, 7], [2, 5, 8], [0, 4, 8], [2, 4, 6]])

    def action_masks(self):
        return self.board == 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.board = np.zeros(9, np.int8)
        return self.board.reshape(3, 3), {}

    def _has_won(self, player):
        return (self.board[self.LINES] == player).all(1).any()

    def step(self, action):
        assert self.board[action] == 0, "an illegal action"
        self.board[action] = 1
        if not self._has_won(1) and not self.board.all():
            self.board[self.np_random.choice(np.flatnonzero(self.board == 0))] = -1
        reward = float(self._has_won(1)) - float(self._has_won(-1))
        return self.board.reshape(3, 3), reward, bool(reward or self.board.all()), False, {}


class Dodge(gymnasium.Env):
    """Rocks fall down an 8 x 8 grid. A point for every ten steps alive, up to 30."""

    observation_space, action_space = Box(0, 1, (8, 8, 2), bool), Discrete(3)

    def _show(self):
        self.grid[..., 1] = False
        self.grid[-1, self.place, 1] = True
        return self.grid

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.grid, self.place, self.turn = np.zeros((8, 8, 2), bool), 4, 0
        return self._show(), {}

    def step(self, action):
        self.place, self.turn = min(max(self.place + action - 1, 0), 7), self.turn + 1
        self.grid[1:, :, 0] = self.grid[:-1, :, 0].copy()
        self.grid[0, :, 0] = self.np_random.random(8) < 0.12
        hit = bool(self.grid[-1, self.place, 0])
        return self._show(), float(self.turn % 10 == 0), hit, self.turn == 300, {}


class Snake(gymnasium.Env):
    """On 8 x 8, seen as twelve numbers: where it is blocked, where it heads, and where the food is."""

    observation_space, action_space = Box(0, 1, (12,)), Discrete(4)
    MOVES = ((0, 1), (1, 0), (0, -1), (-1, 0))

    def _ahead(self, move):
        return self.body[0][0] + move[0], self.body[0][1] + move[1]

    def _is_blocked(self, cell):
        return cell in self.body[:-1] or not (0 <= cell[0] < 8 and 0 <= cell[1] < 8)

    def _feed(self):
        free = [cell for cell in np.ndindex(8, 8) if cell not in self.body]
        self.food, self.hunger = free[self.np_random.integers(len(free))], 0

    def _show(self):
        rows, columns = np.subtract(self.food, self.body[0])
        blocked = [self._is_blocked(self._ahead(move)) for move in self.MOVES]
        return np.float32([*blocked, *np.eye(4)[self.heading], columns > 0, rows > 0, columns < 0, rows < 0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.body, self.heading = [(4, 3), (4, 2), (4, 1)], 0
        self._feed()
        return self._show(), {}

    def step(self, action):
        head, self.heading = self._ahead(self.MOVES[action]), action
        dead, ate = self._is_blocked(head), head == self.food
        self.body, self.hunger = [head, *(self.body if ate else self.body[:-1])], self.hunger + 1
        if ate:
            self._feed()
        return self._show(), float(ate), dead, self.hunger == 100, {}


class Lone(Buttons):
    """A process can make one, ever. It is also slow."""

    made = False

    def __init__(self):
        assert not Lone.made, "the engine is already running"
        Lone.made = True

    def step(self, action):
        time.sleep(0.001)
        *result, _ = super().step(action)
        return *result, {"process": os.getpid()}


for env in (Dials, Buttons, Noughts, Dodge, Snake, Lone):
    gymnasium.register(f"{env.__name__}-v0", env)
