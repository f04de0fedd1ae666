"""One incarnation of a run: take a batch, learn, publish, record."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from playfield.data.rollout import Ending, Rollout
from playfield.errors import InvalidArgument
from playfield.spec import GameSpec, PolicySpec
from playfield.supervisor import FOR_USER, launcher_cpu_seconds
from playfield.watchdog import watched
from playfield_trainer.config.algorithms import algorithm_named
from playfield_trainer.config.resolve import Config
from playfield_trainer.run.directory import RunDir
from playfield_trainer.run.keeper import Keeper
from playfield_trainer.run.origin import read_origin
from playfield_trainer.run.progress import Progress, Start
from playfield_trainer.run.stored import POLICY, Run
from playfield_trainer.service.intake import Intake
from playfield_trainer.service.pace import Pace
from playfield_trainer.service.publisher import Publisher
from playfield_trainer.service.roster import Roster

if TYPE_CHECKING:
    from playfield_trainer.learning.learner import Learner

log = logging.getLogger(__name__)

T = TypeVar("T")

_CHECKPOINT_SECONDS = 20.0
_SUMMARY_SECONDS, _LOG_SECONDS = 0.5, 10.0


def _check_counted(config: Config, progress: Progress) -> None:
    if config.run.cpu_seconds and launcher_cpu_seconds() is None:
        raise InvalidArgument("only `playfield train` on one machine can count CPU seconds; use --minutes or --steps")
    if config.run.cpu_seconds and progress.steps and progress.cpu_seconds is None:
        raise InvalidArgument("this run's CPU time so far was not counted; use --minutes or --steps")


class Trainer:
    """Lives on the event loop, but for the learner, which has a thread of its own."""

    def __init__(self, game: GameSpec, config: Config, run_dir: RunDir, command_started: float) -> None:
        self._checkpoint, self._stored = run_dir.checkpoint(), Run(run_dir.path)
        self.progress = progress = self._checkpoint.progress if self._checkpoint else Progress()
        earlier = self._stored.config if self._checkpoint else config
        self.had_ended = progress.reaches_end(earlier.run) and progress.reaches_end(config.run)
        self.game, self.config = game, earlier if self.had_ended else config
        if self.had_ended:
            self._version = run_dir.version(progress.updates)
        else:
            _check_counted(config, progress)
            self._version = run_dir.begin_incarnation(progress.updates)
            progress.enter_command(command_started)
            if progress.steps and earlier.run.limits != config.run.limits:
                progress.earlier_lengths.append([progress.steps, earlier.run.limits[earlier.run.measure]])
        self._keeper = Keeper(run_dir, self.config, progress, self._version)
        self.roster = Roster(self._version, config.run.seed)
        on_policy = algorithm_named(config.run.algo).on_policy
        self.intake = Intake(config.learn.batch_rollouts, config.learn.max_lag, drop_stale=on_policy)
        self.publisher, self._start = Publisher(), Start()
        self.pace, self._logged_at = Pace(), time.monotonic()
        self._at_end = self.had_ended
        """Decided only by an update, though time passes between them, so that the last checkpoint is the last state."""
        self.finished = False
        """At its end, and all on disk. Only then are clients told."""
        self._thread = ThreadPoolExecutor(1, "learner")

    @property
    def spec(self) -> PolicySpec:
        version = self._version._replace(update=self.progress.updates)
        return PolicySpec(self.game, self.config.algorithm, self.progress.steps, version)

    async def train(self, stop: asyncio.Event) -> None:
        """Returns, with a checkpoint written, when the run is finished or `stop` is set."""
        try:
            if self.had_ended:
                self._finish_again()
            else:
                await self._train(stop)
            self.finished = self._at_end
        finally:
            self.intake.close()
            self.publisher.close(finished=self.finished)
            self._thread.shutdown()

    def _finish_again(self) -> None:
        assert self._checkpoint
        if not (self._stored.finished and (self._stored.path / POLICY).exists()):
            self._keeper.conclude_again(self._checkpoint.policy)
        self.publisher.publish(self._checkpoint.policy)
        longer = {"wall_seconds": "minutes"}.get(measure := self.config.run.measure, measure.replace("_", "-"))
        more = f"a larger --{longer}" if self.progress.share_done(self.config.run) == 1 else "a higher --target-score"
        log.info("already finished at step %s; %s extends the run", f"{self.progress.steps:,}", more, extra=FOR_USER)

    async def _train(self, stop: asyncio.Event) -> None:
        learner = await self._compute("starting the learner", self._make_learner, slow=True)
        # A target or a length may have been lowered to where the run already is.
        self._at_end = self.progress.reaches_end(self.config.run)
        self._tick()
        self._keeper.begin()
        await self._save(learner)
        await self._publish(learner)
        saved_steps, saved_at, summarised_at = self.progress.steps, time.monotonic(), 0.0
        while not (self._at_end or stop.is_set()):
            if self.progress.steps > saved_steps and time.monotonic() - saved_at > _CHECKPOINT_SECONDS:
                saved_steps, saved_at = self.progress.steps, time.monotonic()
                await self._save(learner)
            if time.monotonic() - summarised_at > _SUMMARY_SECONDS:
                summarised_at = time.monotonic()
                self._tick()
                self._keeper.summarise(finished=False, pace=self.pace.figures())
            if taken := await self.intake.take():
                await self._learn(learner, *taken)
        if self.progress.steps > saved_steps:
            await self._save(learner)
        self._keeper.summarise(finished=self._at_end, pace=self.pace.figures())

    def _tick(self) -> None:
        self.progress.tick(time.time(), launcher_cpu_seconds())

    async def _compute(self, what: str, work: Callable[[], T], *, slow: bool = False) -> T:
        def watched_work() -> T:
            with watched(what, slow=slow):
                return work()

        return await asyncio.get_running_loop().run_in_executor(self._thread, watched_work)

    def _make_learner(self) -> "Learner":
        # torch takes seconds to load. Meanwhile clients can join and start their emulators.
        from playfield_trainer.learning import ranks
        from playfield_trainer.models.transfer import why_not_heads

        checkpoint, self._checkpoint, run = self._checkpoint, None, self.config.run
        origin = read_origin(run.init_from) if run.init_from and not checkpoint else None
        arrays = checkpoint.arrays if checkpoint else None
        learner = ranks.lead(self.game, self.config, arrays, self._keeper.stored_replay(), origin)
        if checkpoint:
            log.info("resuming from step %s", f"{self.progress.steps:,}", extra=FOR_USER)
        if origin:
            why_not = why_not_heads(origin, self.game, run.algo, learner.agent.objective.network)
            kept = f"only its encoder is kept, since {why_not}" if why_not else "all its weights are kept"
            log.info("starting from %s: %s", run.init_from, kept, extra=FOR_USER)
        log.info("learning on %s", learner.hardware, extra=FOR_USER)
        return learner

    async def _learn(self, learner: "Learner", rollouts: list[Rollout], endings: list[Ending]) -> None:
        progress, began, steps_before = self.progress, time.perf_counter(), self.progress.steps
        lag = progress.updates - float(np.mean([rollout.updates for rollout in rollouts]))
        done = progress.share_done(self.config.run)
        figures = await self._compute("the learner", lambda: learner.update(rollouts, steps_before, done))
        progress.steps += len(rollouts) * self.config.learn.rollout_steps
        # With no await between the two, a status never sees them differ.
        self.intake.count_learned()
        progress.updates += 1
        if self._keeper.sampler:
            self._keeper.sampler.offer(rollouts)
        for ending in endings:
            progress.add_game(ending.score)
        is_fair = self._start.is_over(progress.steps - steps_before, [ending.steps for ending in endings])
        if endings:
            progress.score_is_fair = is_fair
        self._tick()
        self._at_end = progress.reaches_end(self.config.run)
        publish_seconds = await self._publish(learner)
        await self._keep_policy(learner, is_best=progress.note_best(), is_due=self._keeper.is_due())
        self.pace.add_update(progress.steps, progress.share_done(self.config.run), lag, time.perf_counter() - began)
        figures |= {
            "policy_lag": lag,
            "steps_per_second": self.pace.steps_per_second,
            "publish_seconds": publish_seconds,
        }
        self._keeper.log.add_update(figures, endings)
        if self._at_end or time.monotonic() - self._logged_at > _LOG_SECONDS:
            self._log_progress()

    def _log_progress(self) -> None:
        self._logged_at, progress = time.monotonic(), self.progress
        score = "no game finished yet" if progress.score is None else f"score {progress.score:.5g}"
        done, rate = progress.share_done(self.config.run), self.pace.steps_per_second
        log.info("%s", f"step {progress.steps:,} ({done:.0%}), {score}, {rate:,.0f} steps/s")

    async def _publish(self, learner: "Learner") -> float:
        began, spec, exploring = time.perf_counter(), self.spec, not self._at_end
        self.publisher.publish(await self._compute("the export", lambda: learner.export(spec, exploring=exploring)))
        self.intake.published(spec.version.update)
        return time.perf_counter() - began

    async def _keep_policy(self, learner: "Learner", *, is_best: bool, is_due: bool) -> None:
        def keep() -> None:
            policy = learner.checked_export(self.spec) if is_due else learner.export(self.spec, exploring=False)
            if is_best:
                self._keeper.keep_as_best(policy)
            if is_due:
                self._keeper.keep(policy)

        if is_best or is_due:
            await self._compute("keeping a policy", keep, slow=True)

    async def _save(self, learner: "Learner") -> None:
        def save() -> None:
            replay = learner.agent.replay
            unsaved, slots = (None, 0) if replay is None else (replay.take_unsaved(), replay.slots)
            self._keeper.checkpoint(learner.checked_export(self.spec), learner.arrays(), unsaved, slots)

        await self._compute("writing a checkpoint", save, slow=True)
