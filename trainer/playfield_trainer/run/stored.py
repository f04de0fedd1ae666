"""The one reader of a run directory. It takes no lock, so the run may still be training."""

import contextlib
import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from playfield.errors import InvalidArgument, PlayfieldError
from playfield.files import read_json
from playfield.settings import parse_values, reading_toml, settings_of
from playfield_trainer.config.resolve import GROUPS, Config, stored_config
from playfield_trainer.run.checkpoints import checkpoint_settings, load_checkpoint, newest_checkpoint_steps
from playfield_trainer.run.progress import reaches_end

IDENTITY, CONFIG, SUMMARY, COST = "run.json", "config.toml", "summary.json", "cost.json"
METRICS, EPISODES = "metrics.jsonl", "episodes.jsonl"
POLICY, BEST, KEPT = "policy.onnx", "best.onnx", "policies"
SAMPLE = "sample.npz"

Row = dict[str, Any]


class Run:
    """A run's files, as they are at the moment of asking."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def begun(self) -> bool:
        return (self.path / IDENTITY).exists() and ((self.path / CONFIG).exists() or self._has_checkpoint)

    @property
    def _has_checkpoint(self) -> bool:
        return newest_checkpoint_steps(self.path) is not None

    @property
    def config(self) -> Config:
        """What it was trained with, even if config.toml has been edited since."""
        settings = checkpoint_settings(self.path)
        return stored_config(parse_values(settings, settings_of(*GROUPS))) if settings else self.config_file()

    def config_file(self) -> Config:
        with reading_toml(self.path / CONFIG) as table:
            return stored_config(parse_values(table, settings_of(*GROUPS)))

    @property
    def summary(self) -> Row:
        """Empty if there is none, or if a power cut has spoilt it: while a run trains, it is not synced to disk."""
        try:
            return read_json(self.path / SUMMARY)
        except PlayfieldError:
            return {}

    @property
    def steps(self) -> int:
        return int(self.summary.get("steps", 0))

    @property
    def finished(self) -> bool:
        """It has come to its end, and its last checkpoint and policy are on disk.

        The trainer says so in the summary after it has written those. 0.1.0 said so before, hence the second test.
        """
        summary = self.summary
        return bool(summary.get("finished")) and newest_checkpoint_steps(self.path) in (None, summary["steps"])

    def is_finished_under(self, config: Config) -> bool:
        return self.finished and reaches_end(config.run, self.summary)

    @property
    def cpu_seconds(self) -> float | None:
        """None if any part of the run was not counted: one on Ray, or started by hand."""
        cost = read_json(self.path / COST)
        seconds: float | None = (cost if cost and cost["steps"] == self.steps else self.summary).get("cpu_seconds")
        return seconds

    @property
    def metrics(self) -> list[Row]:
        return list(self.rows(METRICS))

    @property
    def episodes(self) -> list[Row]:
        return list(self.rows(EPISODES))

    def rows(self, name: str) -> Iterator[Row]:
        """A line that a crash cut off is left out."""
        with contextlib.suppress(FileNotFoundError), (self.path / name).open("rb") as file:
            for line in file:
                with contextlib.suppress(ValueError, TypeError):
                    yield dict(json.loads(line))

    def policy(self) -> bytes:
        """That of its newest sound checkpoint."""
        if checkpoint := load_checkpoint(self.path):
            return checkpoint.policy
        if not (self.path / POLICY).exists():
            raise InvalidArgument(f"{self.path} is not a run directory: it has no checkpoint and no {POLICY}")
        return (self.path / POLICY).read_bytes()


def read_policy(path: Path) -> bytes:
    """Of a run directory or a policy file."""
    return Run(path).policy() if path.is_dir() else path.read_bytes()


class MetricsFollower:
    """Follows the trainers that begin after it is made."""

    def __init__(self, run: Run) -> None:
        self._run, self._offset, self._last_line = run, 0, b""
        self._step = newest_checkpoint_steps(run.path) or 0
        self._earlier = run.summary.get("incarnation")

    def read(self) -> tuple[Row, list[Row]]:
        """The summary, and each row of metrics once."""
        summary = self._run.summary
        # Until a trainer has written the summary, the log may hold rows that it is about to cut off.
        if summary.get("incarnation") == self._earlier:
            return {}, []
        rows = []
        with contextlib.suppress(FileNotFoundError), (self._run.path / METRICS).open("rb") as file:
            file.seek(self._offset - len(self._last_line))
            if file.read(len(self._last_line)) != self._last_line:
                # A restarted trainer has cut the file back.
                self._offset, self._last_line = file.seek(0), b""
            for line in itertools.takewhile(lambda line: line.endswith(b"\n"), file):
                self._offset, self._last_line, row = self._offset + len(line), line, json.loads(line)
                if row["step"] > self._step:
                    self._step = row["step"]
                    rows.append(row)
        return summary, rows
