"""Notices work that has stopped moving, names it, and ends the process so that whoever runs it can start another.

Code says what it is doing with `watched`, and a command starts the thread that looks. A process that is frozen whole
cannot look at itself, so that thread also sends a pulse to the launcher, which counts the silence in the same way.
"""

import logging
import os
import sys
import threading
import time
import traceback
from dataclasses import dataclass
from typing import Self

from playfield.settings import setting
from playfield.supervisor import STUCK, tell_launcher

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5
_SLOW_START_FACTOR = 8

_watches: dict[int, "watched"] = {}


@dataclass(frozen=True)
class Stalls:
    """Getting stuck."""

    stall_seconds: float = setting(
        25.0, "how long one step of any work may take before it counts as stuck; 0 never", low=0, absent=25.0
    )


class watched:
    """A block that must end, or call `moved`, within the limit. A `slow` one, such as loading, is named then, but
    gets eight times as long."""

    __slots__ = ("_outer", "idle", "slow", "what")

    def __init__(self, what: str, *, slow: bool = False) -> None:
        self.what, self.slow, self.idle = what, slow, 0.0

    def __enter__(self) -> Self:
        self._outer = _watches.get(threading.get_ident())
        _watches[threading.get_ident()] = self
        return self

    def __exit__(self, *exception: object) -> None:
        if self._outer:
            self._outer.idle = 0.0
            _watches[threading.get_ident()] = self._outer
        else:
            del _watches[threading.get_ident()]


def moved() -> None:
    """This thread's watched work has made progress."""
    if watch := _watches.get(threading.get_ident()):
        watch.idle = 0.0


def _place(thread: int) -> str:
    frame = sys._current_frames().get(thread)
    if frame is None:
        return "an unknown place"
    innermost = traceback.extract_stack(frame, limit=1)[0]
    return f"{innermost.filename}, line {innermost.lineno}"


def _look(limit: float) -> None:
    # Ticks are counted, not the clock: time that this process spent suspended is nobody's fault.
    for thread, watch in _watches.copy().items():
        watch.idle += _TICK_SECONDS
        if watch.idle >= limit * (_SLOW_START_FACTOR if watch.slow else 1):
            advice = "if it is only slow, raise --stall-seconds"
            log.error("%s has been stuck for %g s, at %s; %s", watch.what, watch.idle, _place(thread), advice)
            os._exit(STUCK)
        if limit <= watch.idle < limit + _TICK_SECONDS:
            log.warning("%s has taken %g s so far, and is at %s", watch.what, watch.idle, _place(thread))


class Watchdog(threading.Thread):
    """Only a command starts one: it ends the whole process."""

    def __init__(self) -> None:
        super().__init__(name="watchdog", daemon=True)
        self.limit = Stalls.stall_seconds

    def run(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            tell_launcher()
            if self.limit:
                _look(self.limit)


watchdog = Watchdog()
