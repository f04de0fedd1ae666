"""Dealing games and calls out among a policy's revisions."""

import math
import random
from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")

_GOLDEN_STEP = (math.sqrt(5) - 1) / 2


class Dealer:
    """Steps round a circle by the golden ratio. Unlike chance, that gives every short run its true shares; unlike a
    rota, it keeps time with no number of callers."""

    def __init__(self) -> None:
        self._place = random.random()

    def deal(self, shares: Mapping[T, float], rest: T) -> T:
        self._place = place = (self._place + _GOLDEN_STEP) % 1
        for taker, share in shares.items():
            place -= share
            if place < 0:
                return taker
        return rest
