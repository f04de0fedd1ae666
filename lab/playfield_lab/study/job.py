"""One run of a study, as child processes on this machine: train, then evaluate."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from playfield.cores import CORES_VARIABLE
from playfield.files import replace_file
from playfield_cli import STARTED
from playfield_cli.process import LAUNCHED_AT
from playfield_lab.launch.command_lines import setting_flags
from playfield_lab.study.record import EVALUATION, LOG, read_evaluation
from playfield_trainer.config.resolve import Config
from playfield_trainer.run.directory import stored_summary


class State(NamedTuple):
    steps: int
    trained: bool = False
    done: bool = False
    error: str = ""


def stored_state(path: Path, config: Config, eval_games: int) -> State:
    steps = stored_summary(path).get("steps", 0)
    trained = steps >= config.run.steps
    return State(steps, trained, trained and read_evaluation(path, steps).get("games", 0) >= eval_games)


class Job:
    def __init__(self, path: Path, config: Config, eval_games: int, cores: int) -> None:
        self._path, self._config, self._eval_games = path, config, eval_games
        self._variables = {**os.environ, CORES_VARIABLE: str(cores), LAUNCHED_AT: repr(STARTED)}
        self._evaluating = False
        path.mkdir(parents=True, exist_ok=True)
        self._start(["train", config.run.game, f"--run-dir={path}", *setting_flags(config)])

    def _start(self, arguments: list[str]) -> None:
        with (self._path / LOG).open("ab") as log:
            # A group of its own keeps Ctrl-C from reaching it, and the pipe ends it if this process dies.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "playfield_cli", *arguments],
                env=self._variables,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                process_group=0,
            )

    def _last_line(self, start: str = "") -> str:
        lines = (self._path / LOG).read_text(errors="replace").splitlines()
        return next((line for line in reversed(lines) if line and line.startswith(start)), "")

    def poll(self) -> State:
        status = self._process.poll()
        state = stored_state(self._path, self._config, self._eval_games)
        if status is None:
            return state._replace(done=False)
        self.wait()
        if status:
            reason = self._last_line().removeprefix("playfield: error: ")
            return state._replace(done=False, error=f"killed by signal {-status}" if status < 0 else reason)
        if self._evaluating:
            replace_file(self._path / EVALUATION, self._last_line("{").encode())
            return state._replace(done=True)
        if not state.done:
            module, gym, _ = self._config.run.game.partition(":")
            imports = [f"--import={module}"] if gym else []
            self._start(["eval", str(self._path.absolute()), "--json", f"--games={self._eval_games}", *imports])
            self._evaluating = True
        return state

    def ask_to_stop(self) -> None:
        self._process.terminate()

    def wait(self) -> None:
        self._process.wait()
        assert self._process.stdin
        self._process.stdin.close()
