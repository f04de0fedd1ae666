"""What a run writes for people and tools: metrics, games and TensorBoard events."""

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

from playfield.data.rollout import Ending
from playfield.files import naming
from playfield_trainer.run.progress import Progress
from playfield_trainer.run.stored import EPISODES, METRICS

_STEPS_A_ROW = 1024


class RunLog:
    def __init__(self, path: Path, progress: Progress, incarnation: int) -> None:
        """Cuts the logs back to where `progress` was saved."""
        self._path, self._progress = path, progress
        self._events = path / f"events.out.tfevents.{int(time.time())}.playfield.{incarnation}"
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
        with naming(self._events), self._events.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())

    def _append(self, name: str, rows: Sequence[Mapping[str, object]]) -> None:
        stamp = {"step": self._progress.steps, "wall_seconds": self._progress.wall_seconds}
        if self._progress.cpu_seconds is not None:
            stamp["cpu_seconds"] = self._progress.cpu_seconds
        with naming(self._path / name), (self._path / name).open("a") as file:
            file.writelines(json.dumps({**stamp, **row}) + "\n" for row in rows)

    def add_update(self, figures: Mapping[str, float], endings: Sequence[Ending]) -> None:
        """Small updates are averaged into one row, so the log grows with steps whatever the algorithm."""
        games = []
        for ending in endings:
            facts = {f"info/{name}": value for name, value in ending.info.items()}
            if ending.steps:
                facts["episode_length"] = ending.steps
            games.append({"score": ending.score, **facts})
            self._collect(facts)
        if games:
            self._append(EPISODES, games)
        self._collect(figures)
        if self._progress.steps - self._row_at >= _STEPS_A_ROW:
            self._write_row()

    def _collect(self, figures: Mapping[str, float]) -> None:
        for name, value in figures.items():
            self._figures[name].append(value)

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
            with naming(self._path / name), (self._path / name).open("ab") as file:
                os.fsync(file.fileno())
                self._progress.log_bytes[name] = file.tell()
