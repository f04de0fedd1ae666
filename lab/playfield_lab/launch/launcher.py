"""`playfield train`: starts the services, shows their progress, and stops them."""

import queue
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from playfield.errors import InvalidArgument
from playfield.settings import build, settings_of
from playfield.spec import GameSpec
from playfield_cli.process import catch_interrupts, die_with_launcher
from playfield_cli.settings import Cluster
from playfield_env_client.games import game_spec
from playfield_lab.display import open_view
from playfield_lab.extras import require_extra
from playfield_lab.launch.cost import CpuMeter
from playfield_lab.launch.local import LocalServices
from playfield_lab.launch.plan import RunPlan, plan_run
from playfield_trainer.run.directory import POLICY, SUMMARY, RunDir, stored_summary

_POLL_SECONDS = 0.1


class Services(Protocol):
    def supervise(self, finished: Callable[[], bool]) -> bool:
        """Restarts what has died before the run is finished. True once it is finished and the trainer has left."""

    def stop(self) -> None:
        """Lets the trainer checkpoint."""


class _Summary:
    """summary.json, once this command's trainer has written it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._earlier = self._stamp()

    def _stamp(self) -> int | None:
        return self._path.stat().st_mtime_ns if self._path.exists() else None

    def read(self) -> dict[str, Any]:
        return stored_summary(self._path.parent) if self._stamp() not in (None, self._earlier) else {}

    def finished(self) -> bool:
        return bool(self.read().get("finished"))


def _cluster(values: Mapping[str, Any]) -> Cluster:
    cluster = build(Cluster, values)
    if cluster.ray:
        require_extra("ray", "--ray")
    for name in () if cluster.ray else sorted(values.keys() & settings_of(Cluster).keys()):
        raise InvalidArgument(f"{name} is not used without --ray; leave it out")
    return cluster


def _start(plan: RunPlan, game: GameSpec, cluster: Cluster, lines: queue.SimpleQueue[str]) -> Services:
    if not cluster.ray:
        return LocalServices(plan, game, lines)
    from playfield_lab.launch.ray_services import RayServices

    return RayServices(plan, game, cluster, lines)


def train(values: Mapping[str, Any]) -> None:
    die_with_launcher()
    cluster = _cluster(values)
    plan = plan_run(values, cluster.env_clients)
    run = plan.config.run
    if run.actions:
        raise InvalidArgument(
            "a game with --actions has its own harness: run `playfield trainer` and `playfield serve`"
        )
    game = game_spec(run.game, plan.config.game)
    RunDir(plan.path).close()
    summary, meter = _Summary(plan.path / SUMMARY), CpuMeter(plan.path)
    lines: queue.SimpleQueue[str] = queue.SimpleQueue()
    lines.put(f"{game}\n{plan.config.algorithm} ({run.preset}), seed {run.seed}, in {plan.path}")

    services, interrupted = _start(plan, game, cluster, lines), catch_interrupts()
    with open_view(plan, lines) as view:
        try:
            while not (interrupted.wait(_POLL_SECONDS) or services.supervise(summary.finished)):
                view.show(summary.read())
        finally:
            services.stop()
            if not cluster.ray:
                meter.save()
            view.show(summary.read(), last=True)

    if not summary.finished():
        print("Stopped. The same command resumes from the last checkpoint.")
        raise KeyboardInterrupt
    score = summary.read()["score"]
    if run.target_score is not None and (score is None or score < run.target_score):
        print(f"The steps ran out before the score reached {run.target_score:g}; a larger --steps extends the run.")
    print(f"Finished. The policy is {plan.path / POLICY}")
