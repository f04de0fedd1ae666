"""Everything that a trainer stores, in an order that lets it be killed at any moment."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from playfield.files import replace_file
from playfield.spec import Version
from playfield_trainer.config.resolve import Config
from playfield_trainer.config.settings import ENDLESS
from playfield_trainer.run.archives import Arrays
from playfield_trainer.run.checkpoints import Checkpoint, ReplayFiles, save_checkpoint
from playfield_trainer.run.directory import RunDir
from playfield_trainer.run.logs import RunLog
from playfield_trainer.run.progress import Progress
from playfield_trainer.run.samples import Sampler
from playfield_trainer.run.stored import BEST, CONFIG, KEPT, POLICY, SUMMARY

_KEPT_BY_DEFAULT = 10


class Keeper:
    log: RunLog

    def __init__(self, run_dir: RunDir, config: Config, progress: Progress, version: Version) -> None:
        self._path, self._config, self._progress, self._version = run_dir.path, config, progress, version
        self._replay_files = ReplayFiles(self._path)
        self._best: bytes | None = None
        self._kept = self._kept_by_now()
        self.sampler = Sampler() if config.run.actions else None

    def stored_replay(self) -> Iterator[Arrays]:
        return self._replay_files.load(self._progress.steps)

    def begin(self) -> None:
        """Call it once the learner is made: until then a refusal changes nothing."""
        self.log = RunLog(self._path, self._progress, self._version.incarnation)
        self.summarise(finished=False)
        replace_file(self._path / CONFIG, self._config.to_toml().encode())

    def _kept_by_now(self) -> int:
        run, progress = self._config.run, self._progress
        if run.keep_every or run.measure == "steps":
            return progress.steps // (run.keep_every or max(1, run.steps // _KEPT_BY_DEFAULT))
        return int(progress.share_done(run) * _KEPT_BY_DEFAULT)

    def is_due(self) -> bool:
        """Whether a point at which a policy is kept has been passed since the last call."""
        before, self._kept = self._kept, self._kept_by_now()
        return self._kept > before

    def keep(self, policy: bytes) -> None:
        (self._path / KEPT).mkdir(exist_ok=True)
        replace_file(self._path / KEPT / f"{self._progress.steps}.onnx", policy)

    def keep_as_best(self, policy: bytes) -> None:
        """It goes to disk with the next checkpoint."""
        self._best = policy

    def checkpoint(self, policy: bytes, arrays: Arrays, replay: Arrays | None, replay_slots: int) -> None:
        self.log.sync()
        if self._best:
            replace_file(self._path / BEST, self._best)
            self._best = None
        if self.sampler:
            self.sampler.save(self._path)
        if replay:
            self._replay_files.save(self._progress.steps, replay)
        save_checkpoint(self._path, Checkpoint(self._progress, self._config.values(), policy, arrays))
        replace_file(self._path / POLICY, policy)
        self._replay_files.trim(replay_slots)

    def conclude_again(self, policy: bytes) -> None:
        """For a run whose last trainer died between its final checkpoint and its summary."""
        replace_file(self._path / POLICY, policy)
        self.summarise(finished=True)

    def summarise(self, *, finished: bool, pace: Mapping[str, Any] | None = None) -> None:
        """`finished` is a promise that the final checkpoint and policy are on disk."""
        progress = self._progress
        summary = {
            "game": self._config.run.game,
            "algorithm": self._config.algorithm,
            "finished": finished,
            "steps": progress.steps,
            "total_steps": None if self._config.run.steps == ENDLESS else self._config.run.steps,
            "share_done": progress.share_done(self._config.run),
            "wall_seconds": progress.wall_seconds,
            "cpu_seconds": progress.cpu_seconds,
            "steps_per_second": round(progress.steps / (progress.wall_seconds or 1), 1),
            "score": progress.score,
            "score_is_fair": progress.score_is_fair,
            "games": progress.games,
            "best_score": progress.best_score,
            "best_steps": progress.best_steps,
            "earlier_lengths": progress.earlier_lengths,
            "incarnation": self._version.incarnation,
            **(pace or {"recent_steps_per_second": 0.0, "seconds_left": None, "policy_lag": 0.0, "slowest_stage": ""}),
        }
        replace_file(self._path / SUMMARY, json.dumps(summary, indent=2).encode() + b"\n", durable=finished)
