"""One run of a study, as child processes on this machine: train, then evaluate."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from playfield.cores import CORES_VARIABLE
from playfield.errors import PlayfieldError
from playfield.files import replace_file
from playfield.watchdog import Stalls
from playfield_lab.launch.child import Child, Stop, stop_children
from playfield_lab.launch.command_lines import playing_arguments, run_arguments
from playfield_lab.launch.notes import Notes
from playfield_lab.launch.plan import RunPlan
from playfield_lab.study.record import EVALUATION, LOG, read_evaluation
from playfield_trainer.config.resolve import Config
from playfield_trainer.run.stored import Row, Run


class Task(NamedTuple):
    stages: list[Config]
    """The run at each of the study's lengths."""
    eval_games: int

    @property
    def config(self) -> Config:
        return self.stages[-1]


class State(NamedTuple):
    used: Row
    """The run's summary."""
    done: bool = False
    error: str = ""


def _is_evaluated(run: Run, task: Task) -> bool:
    return bool(read_evaluation(run.path, run.steps).get("games", 0) >= task.eval_games)


def stored_state(path: Path, task: Task) -> State:
    run = Run(path)
    return State(run.summary, done=run.is_finished_under(task.config) and _is_evaluated(run, task))


class Job:
    def __init__(self, path: Path, task: Task, cores: int, variables: dict[str, str] | None = None) -> None:
        self._run, self._task, self._notes = Run(path), task, Notes()
        self._variables = {**(variables or {}), CORES_VARIABLE: str(cores)}
        self._commands = self._commands_left()
        self.child: Child | None = None

    def _commands_left(self) -> Iterator[list[str]]:
        run = self._run
        for config in self._task.stages:
            is_past = run.begun and run.config.run.steps > config.run.steps
            if not (is_past or run.is_finished_under(config)):
                yield ["train", *run_arguments(RunPlan(config, run.path))]
        if not _is_evaluated(run, self._task):
            games = f"--games={self._task.eval_games}"
            yield ["eval", str(run.path.absolute()), games, *playing_arguments(self._task.config)]

    def _advance(self) -> bool:
        """Returns whether all is done."""
        if self.child:
            if (status := self.child.status()) is None:
                return False
            if status:
                raise PlayfieldError(self.child.death)
            if self.child.result:
                replace_file(self._run.path / EVALUATION, json.dumps(self.child.result).encode())
        if not (arguments := next(self._commands, None)):
            return True
        stall_seconds = self._task.config[Stalls].stall_seconds
        self.child = Child(
            f"{arguments[0]} command",
            arguments,
            self._variables,
            self._notes,
            stall_seconds=stall_seconds,
            own_output=True,
        )
        return False

    def poll(self) -> State:
        try:
            done = self._advance()
            return State(self._run.summary, done)
        except PlayfieldError as error:
            self._notes.add(f"error: {error}")
            return State(self._run.summary, error=str(error))
        finally:
            self._write_log()

    def _write_log(self) -> None:
        if lines := self._notes.take():
            self._run.path.mkdir(parents=True, exist_ok=True)
            with (self._run.path / LOG).open("a", encoding="utf-8") as log:
                log.writelines(f"{line}\n" for line in lines)

    @staticmethod
    def stop_all(jobs: list["Job"], stop: Stop) -> None:
        stop_children([job.child for job in jobs if job.child], stop, margin=0.7)
        for job in jobs:
            job._write_log()
