"""One incarnation of a run: take a batch, learn, publish, record."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from playfield.data.rollout import Rollout
from playfield.files import replace_file
from playfield.spec import GameSpec, PolicySpec
from playfield_trainer.config.resolve import Config
from playfield_trainer.run.checkpoints import Checkpoint, save_checkpoint
from playfield_trainer.run.directory import POLICY, RunDir
from playfield_trainer.run.logs import RunLog, write_summary
from playfield_trainer.run.progress import Progress
from playfield_trainer.service.intake import Intake
from playfield_trainer.service.pace import Pace
from playfield_trainer.service.publisher import Publisher
from playfield_trainer.service.roster import Roster

if TYPE_CHECKING:
    from playfield_trainer.learning.learner import Learner

log = logging.getLogger(__name__)

T = TypeVar("T")

_CHECKPOINT_SECONDS = 20.0
_SUMMARY_SECONDS = 0.5


class Trainer:
    """Lives on the event loop, but for the learner, which has a thread of its own."""

    def __init__(
        self, game: GameSpec, config: Config, run_dir: RunDir, checkpoint: Checkpoint | None, command_started: float
    ) -> None:
        self.game, self.config, self._path = game, config, run_dir.path
        self._resume_from = checkpoint
        self.progress = checkpoint.progress if checkpoint else Progress()
        self.progress.enter_command(command_started)
        self._version = run_dir.begin_incarnation(config, self.progress.updates)
        self.roster = Roster(self._version, config.run.seed)
        # Replay is off-policy anyway, so DQN has no use for dropping old rollouts.
        self.intake = Intake(config.learn.batch_rollouts, config.learn.max_lag, drop_stale=not config.dqn)
        self.publisher = Publisher()
        self.pace = Pace()
        self.concluded = False
        """Finished, with the final checkpoint and policy on disk. Only then are clients told."""
        self._thread = ThreadPoolExecutor(1, "learner")

    @property
    def finished(self) -> bool:
        return self.progress.is_finished(self.config.run)

    @property
    def spec(self) -> PolicySpec:
        version = self._version._replace(update=self.progress.updates)
        return PolicySpec(self.game, self.config.algorithm, self.progress.steps, version)

    async def train(self, stop: asyncio.Event) -> None:
        """Returns, with a checkpoint written, when the run is finished or `stop` is set."""
        try:
            learner = await self._compute(self._make_learner)
            self._log = RunLog(self._path, self.progress, self._version.incarnation)
            await self._save(learner)
            await self._publish(learner)
            saved_steps, saved_at, summarised_at = self.progress.steps, time.monotonic(), 0.0
            while not (self.finished or stop.is_set()):
                if taken := await self.intake.take():
                    await self._learn(learner, *taken)
                if self.progress.steps > saved_steps and time.monotonic() - saved_at > _CHECKPOINT_SECONDS:
                    saved_steps, saved_at = self.progress.steps, time.monotonic()
                    await self._save(learner)
                if time.monotonic() - summarised_at > _SUMMARY_SECONDS:
                    summarised_at = time.monotonic()
                    self._summarise()
            if self.progress.steps > saved_steps:
                await self._save(learner)
            self.concluded = self.finished
        finally:
            self.intake.close()
            self.publisher.close()
            self._thread.shutdown()

    async def _compute(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    def _make_learner(self) -> "Learner":
        # torch takes seconds to load. Meanwhile clients can join and start their emulators.
        from playfield_trainer.learning import ranks

        learner = ranks.lead(self.game, self.config, self._resume_from.arrays if self._resume_from else None)
        if self._resume_from:
            self._resume_from = None
            log.info("resuming from step %s", f"{self.progress.steps:,}")
        log.info("learning on %s", learner.hardware)
        return learner

    async def _learn(self, learner: "Learner", rollouts: list[Rollout], scores: list[float]) -> None:
        progress = self.progress
        lag = progress.updates - float(np.mean([rollout.updates for rollout in rollouts]))
        figures = await self._compute(lambda: learner.update(rollouts, progress.steps))
        progress.steps += len(rollouts) * self.config.learn.rollout_steps
        # With no await between the two, a status never sees them differ.
        self.intake.count_learned()
        progress.updates += 1
        for score in scores:
            progress.add_game(score)
        publish_seconds = await self._publish(learner)
        progress.tick(time.time())
        self.pace.add_update(progress.steps, lag)
        figures |= {
            "policy_lag": lag,
            "steps_per_second": self.pace.steps_per_second,
            "publish_seconds": publish_seconds,
        }
        self._log.add_update(figures, scores)

    async def _publish(self, learner: "Learner") -> float:
        began, spec, exploring = time.perf_counter(), self.spec, not self.finished
        self.publisher.publish(await self._compute(lambda: learner.export(spec, exploring=exploring)))
        self.intake.published(spec.version.update)
        return time.perf_counter() - began

    async def _save(self, learner: "Learner") -> None:
        def save() -> None:
            self._log.sync()
            policy = learner.export(self.spec, exploring=False)
            save_checkpoint(self._path, Checkpoint(self.progress, policy, learner.arrays()))
            replace_file(self._path / POLICY, policy)

        await self._compute(save)
        self._summarise()

    def _summarise(self) -> None:
        if not self.finished:
            self.progress.tick(time.time())
        write_summary(self._path, self.progress, self.config, self.pace)
