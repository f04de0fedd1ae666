"""`playfield train`."""

from collections.abc import Mapping
from typing import Any

from playfield.errors import printable
from playfield_cli import STARTED
from playfield_cli.process import stop_on_signals, stopped_status
from playfield_lab.display import open_view
from playfield_lab.launch.launcher import Launch
from playfield_trainer.run.stored import POLICY, Run


def train(values: Mapping[str, Any]) -> int:
    launch = Launch(values, STARTED)
    run, target = Run(launch.plan.path), launch.plan.config.run.target_score
    with open_view(run.metrics) as view:
        finished = launch.run(view, stop_on_signals())
    if not finished:
        print("Stopped. The same command resumes from the last checkpoint.")
        return stopped_status()
    score = run.summary["score"]
    if target is not None and (score is None or score < target):
        print(f"The steps ran out before the score reached {target:g}; a larger --steps extends the run.")
    print(f"Finished. The policy is {printable(run.path / POLICY)}")
    return 0
