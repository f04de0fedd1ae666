"""The CPU time that a local run has cost, over all its services and all the commands that went on with it."""

import json
import os
from pathlib import Path

from playfield.files import read_json, replace_file
from playfield_trainer.run.directory import stored_summary

_COST = "cost.json"


def stored_cpu_seconds(run_dir: Path) -> float | None:
    """None if any part of the run was not counted: one on Ray, started by hand, or killed."""
    cost = read_json(run_dir / _COST)
    return cost["cpu_seconds"] if cost and cost["steps"] == stored_summary(run_dir).get("steps") else None


class CpuMeter:
    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self._steps = self._stored_steps()
        self._earlier = stored_cpu_seconds(run_dir) if self._steps else 0.0

    def _stored_steps(self) -> int:
        return int(stored_summary(self._run_dir).get("steps", 0))

    def save(self) -> None:
        """Call it once the services have been waited for."""
        if self._earlier is not None and (steps := self._stored_steps()) > self._steps:
            cost = {"steps": steps, "cpu_seconds": round(self._earlier + sum(os.times()[:4]), 1)}
            replace_file(self._run_dir / _COST, json.dumps(cost).encode())
