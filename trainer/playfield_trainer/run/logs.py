"""What a run writes for people and tools: metrics, games, the summary and TensorBoard events."""

import json
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from playfield.files import replace_file
from playfield_trainer.config.resolve import Config
from playfield_trainer.run.directory import EPISODES, METRICS, SUMMARY
from playfield_trainer.run.progress import Progress
from playfield_trainer.service.pace import Pace

_STEPS_A_ROW = 1024


class RunLog:
    def __init__(self, path: Path, progress: Progress, incarnation: int) -> None:
        """Cuts the logs back to where `progress` was saved."""
        self._path, self._progress = path, progress
        self._events = f"events.out.tfevents.{int(time.time())}.playfield.{incarnation}"
        self._figures: defaultdict[str, list[float]] = defaultdict(list)
        self._row_at = progress.steps
        for name in (METRICS, EPISODES):
            with (path / name).open("ab+") as file:
                file.seek(0)
                file.truncate(file.read(progress.log_bytes.get(name, 0)).rfind(b"\n") + 1)
        self._event(file_version="brain.Event:2")
        # Tells TensorBoard to forget what an earlier incarnation logged from this step on.
        self._event(step=progress.steps + 1, session_log=SessionLog(status=SessionLog.START))

    def _event(self, **fields: Any) -> None:
        with (self._path / self._events).open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())

    def _append(self, name: str, rows: Sequence[Mapping[str, object]]) -> None:
        stamp = {"step": self._progress.steps, "wall_seconds": round(self._progress.wall_seconds, 3)}
        with (self._path / name).open("a") as file:
            file.writelines(json.dumps({**stamp, **row}) + "\n" for row in rows)

    def add_update(self, figures: Mapping[str, float], scores: Sequence[float]) -> None:
        """Small updates are averaged into one row, so the log grows with steps whatever the algorithm."""
        if scores:
            self._append(EPISODES, [{"score": score} for score in scores])
        for name, value in figures.items():
            self._figures[name].append(value)
        if self._progress.steps - self._row_at >= _STEPS_A_ROW:
            self._write_row()

    def _write_row(self) -> None:
        row = {"score": self._progress.score, **{name: statistics.fmean(of) for name, of in self._figures.items()}}
        self._append(METRICS, [{"update": self._progress.updates, **row}])
        values = [Summary.Value(tag=name, simple_value=value) for name, value in row.items() if value is not None]
        self._event(step=self._progress.steps, summary=Summary(value=values))
        self._figures.clear()
        self._row_at = self._progress.steps

    def sync(self) -> None:
        """Puts the logs on disk and notes their lengths in the progress, for a checkpoint."""
        if self._figures:
            self._write_row()
        for name in (METRICS, EPISODES):
            with (self._path / name).open("ab") as file:
                os.fsync(file.fileno())
                self._progress.log_bytes[name] = file.tell()


def write_summary(path: Path, progress: Progress, config: Config, pace: Pace) -> None:
    summary = {
        "game": config.run.game,
        "algorithm": config.algorithm,
        "finished": progress.is_finished(config.run),
        "steps": progress.steps,
        "total_steps": config.run.steps,
        "wall_seconds": round(progress.wall_seconds, 3),
        "steps_per_second": round(progress.steps / progress.wall_seconds, 1),
        "score": progress.score,
        "games": progress.games,
        "recent_steps_per_second": round(pace.steps_per_second, 1),
        "policy_lag": round(pace.policy_lag, 3),
        "slowest_stage": pace.slowest_stage,
    }
    replace_file(path / SUMMARY, json.dumps(summary, indent=2).encode() + b"\n", durable=False)
