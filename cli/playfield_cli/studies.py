"""`playfield study` and `playfield report`."""

import shlex
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from playfield.errors import PlayfieldError, printable
from playfield.settings import build
from playfield_cli.process import stop_on_signals, stopped_status
from playfield_env_client.gym_envs import import_module
from playfield_lab.display import clock
from playfield_lab.report.files import write_report
from playfield_lab.settings import Reporting, Studying
from playfield_lab.study.plan import plan_study
from playfield_lab.study.record import LOG
from playfield_lab.study.runner import Runner

_LINE_SECONDS = 20.0


def _say(line: str) -> None:
    print(printable(line), flush=True)


def _progress(runner: Runner) -> str:
    states = runner.states.values()
    line = f"{sum(state.done for state in states)} of {len(states)} runs done"
    if failed := sum(bool(state.error) for state in states):
        line += f", {failed} failed"
    if runner.seconds_left:
        line += f", about {clock(runner.seconds_left)} left"
    return line


def _follow(runner: Runner, settings: Studying) -> None:
    said_at = time.monotonic()
    for ended in runner.run(settings, stop_on_signals()):
        for trial in ended:
            error = runner.states[trial].error
            _say(f"{trial.folder} {f'failed: {error}' if error else 'done'}; {_progress(runner)}")
            said_at = time.monotonic()
        if time.monotonic() - said_at > _LINE_SECONDS:
            _say(f"{_progress(runner)}; {len(runner.running)} running")
            said_at = time.monotonic()


def study(values: Mapping[str, Any]) -> int:
    settings = build(Studying, values)
    folder = settings.run_dir or Path("runs") / values["path"].stem
    planned = plan_study(values["path"], folder)
    runner = Runner(planned, folder)
    runs = [task.config.run for task in planned.tasks.values()]
    unit = {"cpu_seconds": "CPU seconds", "wall_seconds": "seconds"}.get(runs[0].measure, "steps")
    _say(f"{_progress(runner)}, of {sum(run.limits[run.measure] for run in runs):,.0f} {unit} in all, in {folder}")
    if len(planned.manifest.lengths) > 1:
        lengths = ", then ".join(f"{frames:,}" for frames in planned.manifest.lengths)
        _say(f"The study was extended. So that all share one schedule, each run trains to {lengths} frames.")
    if settings.check:
        for trial in runner.waiting:
            _say(f"{trial.folder}: {trial.variant}")
        return 0
    _follow(runner, settings)

    failed = {trial: state.error for trial, state in runner.states.items() if state.error}
    for trial, error in failed.items():
        _say(f"{trial.folder} failed: {error} (see {folder / trial.folder / LOG})")
    if not all(state.done or state.error for state in runner.states.values()):
        _say("Stopped. The same command resumes.")
        return stopped_status()
    _say("To see the results: " + shlex.join(["playfield", "report", str(folder), "--out", f"{folder}.html"]))
    if failed:
        raise PlayfieldError(f"{len(failed)} of {len(runner.states)} runs failed; the same command tries them again")
    return 0


def report(values: Mapping[str, Any]) -> None:
    out = values["out"]
    import_module(values.get("import_"))
    write_report(values["paths"], out, build(Reporting, values).video_seconds)
    _say(f"The report is {out}, and its numbers are in {out.with_name(out.stem)}-*.csv")
