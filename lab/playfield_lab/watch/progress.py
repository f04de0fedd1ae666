"""A run as the page shows it: its state, its figures and its learning curve. It only ever reads."""

import contextlib
import json
import math
import statistics
import time
from pathlib import Path
from typing import Any

from playfield_trainer.run.stored import METRICS, SUMMARY, Row, Run

_MOST_POINTS = 400
_FRESH_SECONDS, _STALLED_SECONDS = 3.0, 15.0
_FIGURES = ("steps", "score", "best_score", "games", "wall_seconds", "steps_per_second", "recent_steps_per_second")


def _number(value: object) -> float | None:
    return value if isinstance(value, int | float) and math.isfinite(value) else None


class _Curve:
    def __init__(self, path: Path) -> None:
        self._path, self._offset, self._last_line = path, 0, b""
        self._points: list[tuple[float, float]] = []
        self._thinned: list[tuple[float, float]] = []

    def read(self) -> list[tuple[float, float]]:
        before = self._offset, self._last_line
        with contextlib.suppress(OSError), self._path.open("rb") as file:
            file.seek(self._offset - len(self._last_line))
            if file.read(len(self._last_line)) != self._last_line:
                # A resumed run has cut its log back to the checkpoint.
                self._offset, self._last_line, self._points = file.seek(0), b"", []
            for line in file:
                if line.endswith(b"\n"):
                    self._add(line)
        if (self._offset, self._last_line) != before:
            self._thinned = self._thin()
        return self._thinned

    def _add(self, line: bytes) -> None:
        self._offset, self._last_line = self._offset + len(line), line
        with contextlib.suppress(ValueError, TypeError, KeyError):
            row = json.loads(line)
            step, score = _number(row["step"]), _number(row["score"])
            if step is not None and score is not None:
                self._points.append((step, score))

    def _thin(self) -> list[tuple[float, float]]:
        """Means of neighbours, and then the newest point as it is. Doubling the group keeps the line from trembling."""
        size = 1
        while len(self._points) > size * _MOST_POINTS:
            size *= 2
        earlier = self._points[:-1]
        groups = [earlier[start : start + size] for start in range(0, len(earlier), size)]
        means = [(group[len(group) // 2][0], statistics.fmean(score for _, score in group)) for group in groups]
        return means + self._points[-1:]


def _is_locked(path: Path) -> bool | None:
    """None where the system does not tell. Trying the lock itself could turn away a trainer that is starting."""
    try:
        locks = Path("/proc/locks").read_text()
    except OSError:
        return None
    return any(f":{lock.stat().st_ino} " in locks for lock in path.glob(".*lock"))


class Progress:
    def __init__(self, path: Path) -> None:
        self._run, self._curve = Run(path), _Curve(path / METRICS)

    def read(self) -> dict[str, Any]:
        summary = self._run.summary
        stage = summary.get("slowest_stage")
        return {
            "state": self._state(summary),
            **{name: _number(summary.get(name)) for name in _FIGURES},
            **_outlook(summary),
            "slowest_stage": stage if isinstance(stage, str) else "",
            "curve": self._curve.read(),
        }

    def _state(self, summary: Row) -> str:
        with contextlib.suppress(OSError, KeyError):
            if self._run.finished:
                return "finished"
        try:
            locked = _is_locked(self._run.path)
            quiet = time.time() - (self._run.path / SUMMARY).stat().st_mtime if summary else None
        except OSError:
            return "stopped"
        if quiet is None:
            return "stopped" if locked is False else "starting"
        # A trainer on another machine shows no lock here, but its summary is fresh.
        if locked is False and quiet > _FRESH_SECONDS:
            return "stopped"
        return "training" if quiet < _STALLED_SECONDS else "quiet"


def _outlook(summary: Row) -> dict[str, float | None]:
    if "share_done" in summary:
        return {name: _number(summary.get(name)) for name in ("share_done", "seconds_left")}
    steps, total, rate = (_number(summary.get(name)) for name in ("steps", "total_steps", "recent_steps_per_second"))
    if steps is None or not total:
        return {"share_done": None, "seconds_left": None}
    return {"share_done": min(steps / total, 1), "seconds_left": max(total - steps, 0) / rate if rate else None}
