"""Keeps the machine or the cluster full of a study's runs until all are done."""

import functools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from playfield.cores import usable_cores
from playfield_lab.extras import require_extra
from playfield_lab.launch.child import Stop
from playfield_lab.settings import Studying
from playfield_lab.study.job import Job, Task, stored_state
from playfield_lab.study.plan import Study
from playfield_lab.study.record import Trial, write_manifest
from playfield_trainer.run.directory import lock_folder

_POLL_SECONDS = 0.2


class Engine(NamedTuple):
    start: Callable[[Path, Task], Any]
    """What it returns has the `poll` of a `Job`."""
    stop_all: Callable[[list[Any], Stop], None]
    places: int


def _engine(settings: Studying, runs_left: int) -> Engine:
    if settings.ray:
        require_extra("ray", "--ray")
        from playfield_lab.launch.ray_services import connect
        from playfield_lab.study.ray_job import RayJob, places

        connect(settings.ray)
        return Engine(RayJob, RayJob.stop_all, min(places(), settings.jobs or runs_left))
    cores = usable_cores()
    jobs = min(settings.jobs or max(1, cores // 2), runs_left)
    return Engine(functools.partial(Job, cores=max(1, cores // jobs)), Job.stop_all, jobs)


class Runner:
    def __init__(self, study: Study, folder: Path) -> None:
        self._study, self._folder = study, folder
        self.states = {trial: stored_state(folder / trial.folder, task) for trial, task in study.tasks.items()}
        self.waiting = [trial for trial, state in self.states.items() if not state.done]
        self.running: dict[Trial, Any] = {}
        self._began, self._left_at_start = time.monotonic(), self._runs_left()

    def _runs_left(self, *, with_failed: bool = True) -> float:
        return sum(
            max(0, 1 - self._study.tasks[trial].config.run.share_done(state.used))
            for trial, state in self.states.items()
            if with_failed or not state.error
        )

    @property
    def seconds_left(self) -> float | None:
        played, left = self._left_at_start - self._runs_left(), self._runs_left(with_failed=False)
        return left / played * (time.monotonic() - self._began) if played > 0 and left else None

    def run(self, settings: Studying, stop: Stop) -> Iterator[list[Trial]]:
        """Yields, a few times a second, the runs that have just ended. On `stop`, every run is checkpointed."""
        engine = _engine(settings, len(self.waiting)) if self.waiting else None
        with lock_folder(self._folder):
            write_manifest(self._folder, self._study.manifest)
            if engine:
                yield from self.keep_full(engine, stop)

    def keep_full(self, engine: Engine, stop: Stop) -> Iterator[list[Trial]]:
        try:
            while (self.waiting or self.running) and not stop.asked:
                while self.waiting and len(self.running) < engine.places:
                    trial = self.waiting.pop(0)
                    self.running[trial] = engine.start(self._folder / trial.folder, self._study.tasks[trial])
                self.states |= {trial: job.poll() for trial, job in self.running.items()}
                ended = [trial for trial in self.running if self.states[trial].done or self.states[trial].error]
                for trial in ended:
                    del self.running[trial]
                # The pace is timed from the first step, or starting up would swamp the early estimates.
                if self._runs_left() >= self._left_at_start:
                    self._began = time.monotonic()
                yield ended
                time.sleep(_POLL_SECONDS)
        finally:
            engine.stop_all(list(self.running.values()), stop)
