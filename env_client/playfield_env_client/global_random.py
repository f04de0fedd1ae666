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

_PROBATION_SECONDS = 1.0

# Each module has one generator for the whole process, so envs on different threads take turns.
_turn = threading.RLock()


class GlobalRandom:
    def __init__(self, seed: int) -> None:
        self._python, self._numpy = random.Random(seed).getstate(), np.random.MT19937(seed)
        self._unused = self._state()
        self._probation = _PROBATION_SECONDS
        self._exempt = False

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
        """Like `call`, until the env has stepped for a while and never drawn. It then no longer waits for its turn,
        since an env that runs outside the interpreter gains from running beside the others."""
        if self._exempt:
            return step()
        if self._probation <= 0:
            return self.call(step)
        result = self.call(lambda: self._timed(step))
        self._exempt = self._probation <= 0 and not self.drawn_from
        return result

    def _timed(self, step: Callable[[], T]) -> T:
        began = time.perf_counter()
        result = step()
        self._probation -= time.perf_counter() - began
        return result
