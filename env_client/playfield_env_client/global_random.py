"""Gives an env a `random` and a `numpy.random` of its own, so that it repeats from its seed whatever runs beside it."""

import random
import threading
import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from playfield.watchdog import moved

T = TypeVar("T")

_PROBATION_STEPS, _PROBATION_SECONDS = 1000, 1.0

# Each module has one generator for the whole process, so envs on different threads take turns.
_turn = threading.RLock()


class GlobalRandom:
    def __init__(self, seed: int) -> None:
        self._python, self._numpy = random.Random(seed).getstate(), np.random.MT19937(seed)
        self._unused = self._state()
        self._steps, self._seconds = 0, 0.0
        self._steps_draw: bool | None = None

    def _state(self) -> object:
        numpy = self._numpy.state["state"]
        return self._python, numpy["key"].tobytes(), numpy["pos"]

    @property
    def drawn_from(self) -> bool:
        return self._state() != self._unused

    def call(self, function: Callable[[], T]) -> T:
        """Runs `function` with this env's generators in the place of the process's."""
        while not _turn.acquire(timeout=1):
            # If an env is stuck, it is the one whose turn it is.
            moved()
        python, numpy = random.getstate(), get_bit_generator()
        try:
            random.setstate(self._python)
            set_bit_generator(self._numpy)
            return function()
        finally:
            self._python = random.getstate()
            random.setstate(python)
            set_bit_generator(numpy)
            _turn.release()

    def call_step(self, step: Callable[[], T]) -> T:
        """Like `call`, until the env has stepped for a while and never drawn. It is then spared the cost of changing
        generators, and the wait for its turn, which would keep slow envs from running side by side."""
        if self._steps_draw is None:
            return self.call(lambda: self._on_probation(step))
        return self.call(step) if self._steps_draw else step()

    def _on_probation(self, step: Callable[[], T]) -> T:
        began = time.perf_counter()
        result = step()
        self._steps += 1
        self._seconds += time.perf_counter() - began
        if self._steps >= _PROBATION_STEPS or self._seconds >= _PROBATION_SECONDS:
            self._python = random.getstate()
            self._steps_draw = self.drawn_from
        return result
