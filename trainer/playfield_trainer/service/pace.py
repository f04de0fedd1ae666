"""How fast training goes at the moment, and what holds it back."""

import math
import time
from collections import deque
from typing import Any, NamedTuple

from playfield.v1.trainer_pb2 import StageSeconds

_WINDOW_SECONDS = 10.0
_NEVER_IDLE, _MOSTLY_IDLE = 0.85, 0.25


class _Mark(NamedTuple):
    at: float
    steps: int
    share_done: float
    learning_seconds: float


class Pace:
    def __init__(self) -> None:
        self.policy_lag = 0.0
        self._marks: deque[_Mark] = deque()
        self._learning_seconds = 0.0
        self._stages = dict.fromkeys(StageSeconds.DESCRIPTOR.fields_by_name, 0.0)

    def add_update(self, steps: int, share_done: float, policy_lag: float, seconds: float) -> None:
        now = time.monotonic()
        self.policy_lag = policy_lag
        self._learning_seconds += seconds
        self._marks.append(_Mark(now, steps, share_done, self._learning_seconds))
        while len(self._marks) > 2 and now - self._marks[0].at > _WINDOW_SECONDS:
            self._marks.popleft()

    def add_stages(self, seconds: StageSeconds) -> None:
        for stage, average in self._stages.items():
            if math.isfinite(latest := getattr(seconds, stage)):
                self._stages[stage] = 0.95 * average + 0.05 * latest

    def _per_second(self, field: str) -> float:
        if len(self._marks) < 2:
            return 0.0
        first, last = self._marks[0], self._marks[-1]
        # In a stall the rate falls, rather than standing at its last value.
        usual_gap = (last.at - first.at) / (len(self._marks) - 1)
        until = max(last.at, time.monotonic() - usual_gap)
        return float(getattr(last, field) - getattr(first, field)) / (until - first.at)

    @property
    def steps_per_second(self) -> float:
        return self._per_second("steps")

    @property
    def seconds_left(self) -> float | None:
        rate = self._per_second("share_done")
        return round((1 - self._marks[-1].share_done) / rate, 1) if rate else None

    @property
    def slowest_stage(self) -> str:
        """Clients say where their time goes. On shared cores that misleads about the learner, which times itself."""
        busy, stages = self._per_second("learning_seconds"), dict(self._stages)
        if busy > _NEVER_IDLE:
            return "learner"
        if busy < _MOSTLY_IDLE:
            stages["learner"] = 0.0
        return max(stages, key=stages.__getitem__) if any(stages.values()) else ""

    def figures(self) -> dict[str, Any]:
        return {
            "recent_steps_per_second": round(self.steps_per_second, 1),
            "seconds_left": self.seconds_left,
            "policy_lag": round(self.policy_lag, 3),
            "slowest_stage": self.slowest_stage,
        }
