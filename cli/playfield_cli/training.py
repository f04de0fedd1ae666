"""`playfield train`."""

import contextlib
import shlex
from collections.abc import Mapping
from typing import Any

from playfield.errors import InvalidArgument, printable
from playfield.settings import build
from playfield_cli import STARTED
from playfield_cli.process import stop_on_signals, stopped_status
from playfield_lab.display import open_view
from playfield_lab.launch.launcher import Launch
from playfield_lab.watch.beside import watch_arguments, watching
from playfield_lab.watch.settings import WatchTraining
from playfield_trainer.run.stored import POLICY, Run


def train(values: Mapping[str, Any]) -> int:
    watch = build(WatchTraining, values)
    if watch.no_browser and not watch.watch:
        raise InvalidArgument("--no-browser is not used without --watch; leave it out")
    launch = Launch(values, STARTED)
    run, target = Run(launch.plan.path), launch.plan.config.run.target_score
    with contextlib.ExitStack() as stack:
        view = stack.enter_context(open_view(run.metrics))
        if watch.watch:
            view = stack.enter_context(watching(view, launch.plan, no_browser=watch.no_browser))
        finished = launch.run(view, stop_on_signals())
    if not finished:
        print("Stopped. The same command resumes from the last checkpoint.")
        return stopped_status()
    score = run.summary["score"]
    if target is not None and (score is None or score < target):
        print(f"The steps ran out before the score reached {target:g}; a larger --steps extends the run.")
    print(f"Finished. The policy is {printable(run.path / POLICY)}")
    if watch.watch:
        print("To go on watching:", printable(shlex.join(["playfield", *watch_arguments(launch.plan)])))
    return 0
