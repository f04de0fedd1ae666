"""`playfield study`: keeps the machine or the cluster full of runs until all are done."""

import contextlib
import shlex
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from playfield.cores import usable_cores
from playfield.errors import PlayfieldError
from playfield.settings import build
from playfield_cli.process import catch_interrupts
from playfield_cli.settings import Studying
from playfield_lab.display import clock
from playfield_lab.extras import require_extra
from playfield_lab.study.job import Job, State, stored_state
from playfield_lab.study.plan import Study, plan_study
from playfield_lab.study.record import LOG, Trial, write_trials
from playfield_trainer.config.resolve import Config
from playfield_trainer.run.directory import RunDir

_POLL_SECONDS, _LINE_SECONDS = 0.2, 20.0


class AnyJob(Protocol):
    def poll(self) -> State: ...
    def ask_to_stop(self) -> None: ...
    def wait(self) -> None: ...


Start = Callable[[Path, Config, int], AnyJob]


def _engine(settings: Studying, runs_left: int) -> tuple[Start, int]:
    """How to start a run, and how many to have going."""
    if settings.ray:
        require_extra("ray", "--ray")
        from playfield_lab.launch.ray_services import connect
        from playfield_lab.study.ray_job import RayJob, places

        connect(settings.ray)
        return RayJob, min(places(), settings.jobs or runs_left)
    cores = usable_cores()
    jobs = min(settings.jobs or max(1, cores // 2), runs_left)
    return lambda path, config, games: Job(path, config, games, max(1, cores // jobs)), jobs


class _Runs:
    def __init__(self, study: Study, folder: Path) -> None:
        self._study, self._folder = study, folder
        self.states = {
            trial: stored_state(folder / trial.folder, config, study.eval_games)
            for trial, config in study.configs.items()
        }
        self.waiting = [trial for trial, state in self.states.items() if not state.done]
        self._began, self._steps_at_start = time.monotonic(), self._steps_left()

    def _steps_left(self, *, with_failed: bool = True) -> int:
        return sum(
            max(0, self._study.configs[trial].run.steps - state.steps)
            for trial, state in self.states.items()
            if with_failed or not state.error
        )

    def progress(self) -> str:
        states = self.states.values()
        line = f"{sum(state.done for state in states)} of {len(states)} runs done"
        if failed := sum(bool(state.error) for state in states):
            line += f", {failed} failed"
        played, left = self._steps_at_start - self._steps_left(), self._steps_left(with_failed=False)
        if played > 0 and left:
            line += f", about {clock(left / played * (time.monotonic() - self._began))} left"
        return line

    def run(self, start: Start, jobs: int) -> None:
        """Returns early, with every run checkpointed, on Ctrl-C."""
        running: dict[Trial, AnyJob] = {}
        interrupted, printed_at = catch_interrupts(), time.monotonic()
        try:
            while (self.waiting or running) and not interrupted.wait(_POLL_SECONDS):
                for trial, job in list(running.items()):
                    self.states[trial] = state = job.poll()
                    if state.done or state.error:
                        del running[trial]
                        outcome = f"failed: {state.error}" if state.error else "done"
                        print(f"{trial.folder} {outcome}; {self.progress()}", flush=True)
                        printed_at = time.monotonic()
                # The pace is timed from the first step, or starting up would swamp the early estimates.
                if self._steps_left() >= self._steps_at_start:
                    self._began = time.monotonic()
                while self.waiting and len(running) < jobs:
                    trial = self.waiting.pop(0)
                    config = self._study.configs[trial]
                    running[trial] = start(self._folder / trial.folder, config, self._study.eval_games)
                if time.monotonic() - printed_at > _LINE_SECONDS:
                    print(f"{self.progress()}; {len(running)} running", flush=True)
                    printed_at = time.monotonic()
        finally:
            for job in running.values():
                job.ask_to_stop()
            for job in running.values():
                job.wait()


def study(values: Mapping[str, Any]) -> None:
    settings = build(Studying, values)
    folder = settings.run_dir or Path("runs") / values["path"].stem
    planned = plan_study(values["path"], folder)
    runs = _Runs(planned, folder)
    steps = sum(config.run.steps for config in planned.configs.values())
    print(f"{runs.progress()}, of {steps:,} steps in all, in {folder}", flush=True)
    if settings.check:
        print(*(f"{trial.folder}: {trial.variant}" for trial in runs.waiting), sep="\n")
        return
    engine = _engine(settings, len(runs.waiting)) if runs.waiting else None
    with contextlib.closing(RunDir(folder)):
        write_trials(folder, planned.configs)
        if engine:
            runs.run(*engine)

    failed = {trial: state.error for trial, state in runs.states.items() if state.error}
    for trial, error in failed.items():
        print(f"{trial.folder} failed: {error} (see {folder / trial.folder / LOG})")
    if not all(state.done or state.error for state in runs.states.values()):
        print("Stopped. The same command resumes.")
        raise KeyboardInterrupt
    print("To see the results:", shlex.join(["playfield", "report", str(folder), "--out", f"{folder}.html"]))
    if failed:
        raise PlayfieldError(f"{len(failed)} of {len(runs.states)} runs failed; the same command tries them again")
