"""How fast training goes at the moment, and what holds it back."""

import math
import time
from collections import deque

from playfield.v1.trainer_pb2 import StageSeconds

_WINDOW_SECONDS = 10.0


class Pace:
    def __init__(self) -> None:
        self.policy_lag = 0.0
        self._marks: deque[tuple[float, int]] = deque()
        self._stages = dict.fromkeys(StageSeconds.DESCRIPTOR.fields_by_name, 0.0)

    def add_update(self, steps: int, policy_lag: float) -> None:
        now = time.monotonic()
        self.policy_lag = policy_lag
        self._marks.append((now, steps))
        while len(self._marks) > 2 and now - self._marks[0][0] > _WINDOW_SECONDS:
            self._marks.popleft()

    def add_stages(self, seconds: StageSeconds) -> None:
        for stage, average in self._stages.items():
            if math.isfinite(latest := getattr(seconds, stage)):
                self._stages[stage] = 0.95 * average + 0.05 * latest

    @property
    def steps_per_second(self) -> float:
        if len(self._marks) < 2:
            return 0.0
        (began, first), (ended, last) = self._marks[0], self._marks[-1]
        # In a stall the rate falls, rather than standing at its last value.
        return (last - first) / (max(ended, time.monotonic() - (ended - began) / (len(self._marks) - 1)) - began)

    @property
    def slowest_stage(self) -> str:
        return max(self._stages, key=self._stages.__getitem__) if any(self._stages.values()) else ""
