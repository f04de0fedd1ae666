"""A run from start to stop: checks it, starts its services, and keeps them going."""

import contextlib
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from playfield.cores import usable_cores
from playfield.errors import InvalidArgument
from playfield.settings import build
from playfield.spec import GameSpec
from playfield.watchdog import Stalls, watchdog, watched
from playfield_env_client.games import Findings, game_spec, try_game
from playfield_env_client.gym_envs import reusing_envs
from playfield_lab.extras import require_extra
from playfield_lab.launch.child import Stop
from playfield_lab.launch.harness import plan_harness
from playfield_lab.launch.local import LocalServices
from playfield_lab.launch.notes import Notes
from playfield_lab.launch.parcel import FUNCTION_PREFIX, Parcel, registered
from playfield_lab.launch.plan import RunPlan, plan_run
from playfield_lab.launch.settings import Cluster
from playfield_lab.launch.sizing import lay_out
from playfield_lab.trust import remember
from playfield_trainer.config.resolve import Config
from playfield_trainer.run.directory import InUse, lock_folder, refuse_foreign_files
from playfield_trainer.run.stored import MetricsFollower, Row, Run

_POLL_SECONDS = 0.1
# Threads may mean different functions by one name.
_planning = threading.Lock()

OnUpdate = Callable[[Row], object]


class Services(Protocol):
    def supervise(self) -> bool:
        """Restarts what has died or is stuck. True once the trainer has finished the run and left."""

    def stop(self, stop: Stop) -> None:
        """Lets the trainer checkpoint."""


class View(Protocol):
    def show(self, notes: list[str], summary: Row, rows: list[Row], *, last: bool = False) -> None:
        """`notes` and `rows` of metrics are new since the last call. `summary` is empty until the trainer has begun."""


def _cluster(values: Mapping[str, Any], parcel: Parcel) -> Cluster:
    cluster = build(Cluster, values)
    if cluster.ray:
        require_extra("ray", "--ray")
        if "cpu_seconds" in values:
            raise InvalidArgument("CPU seconds are counted only on one machine; with --ray, use --minutes or --steps")
        if parcel:
            raise InvalidArgument(
                "code is not sent to a Ray cluster; install it on the nodes, and name it as module:Name"
            )
    elif unused := values.keys() & {"env_clients", "learners"}:
        raise InvalidArgument(f"{min(unused)} is not used without --ray; leave it out")
    return cluster


def _tried_game(config: Config) -> tuple[GameSpec, Findings]:
    """A game that cannot be played is refused here, once, instead of by a child at each restart."""
    watchdog.limit = config[Stalls].stall_seconds
    game = game_spec(config.run.game, config.game, config.run.actions)
    return game, try_game(game, instances=min(2, config.envs))


class Launch:
    """Making one checks all that can be checked, and starts nothing."""

    plan: RunPlan

    def __init__(self, values: Mapping[str, Any], started: float, parcel: Parcel | None = None) -> None:
        """`values` are parsed settings, and `started` is when the user asked."""
        self._parcel, self._started = parcel or Parcel(), started
        self._cluster = _cluster(values, self._parcel)
        with _planning, contextlib.ExitStack() as stack:
            for name, make in self._parcel.games.items():
                stack.enter_context(registered(name, make))
            stack.enter_context(reusing_envs())
            game, findings = self._plan(values)
        config = self.plan.config
        self._layout = lay_out(config, findings, usable_cores(), values.get("policy_servers"))
        if not game.name.startswith(FUNCTION_PREFIX):
            remember(game)
        self._notes = Notes()
        self._notes.add(f"{game}\n{config.describe_rewards()}")
        if findings.parts:
            self._notes.add(findings.parts)
        if not self._cluster.ray:
            self._notes.add(f"{self._layout.describe()}; batches of {config.batch_steps:,} steps")
        self._notes.add(f"{config.algorithm} ({config.run.preset}), seed {config.run.seed}, in {self.plan.path}")

    def _plan(self, values: Mapping[str, Any]) -> tuple[GameSpec, Findings]:
        """Also claims the folder. A launcher that starts at the same moment finds it claimed, and takes the next."""
        claimed: set[Path] = set()
        env_clients, cores = self._cluster.env_clients, 1 if self._cluster.ray else usable_cores()
        while True:
            with watched("starting the game", slow=True):
                # No name can tell whether an object is still the one that an earlier run had.
                self.plan = plan_run(values, env_clients, cores=cores, fresh=bool(self._parcel), claimed=claimed)
                self._harness = plan_harness(values, bool(self.plan.config.run.actions))
                if self._harness and self._cluster.policy_servers > 1:
                    raise InvalidArgument("a harness connects to one address, so its run has one policy server")
                tried = _tried_game(self.plan.config)
            refuse_foreign_files(self.plan.path)
            try:
                self._claim = lock_folder(self.plan.path, ".launcher.lock")
            except InUse:
                if "run_dir" in values or Run(self.plan.path).begun:
                    raise
                claimed.add(self.plan.path)
            else:
                return tried

    def _start(self) -> Services:
        if not self._cluster.ray:
            return LocalServices(self.plan, self._layout, self._harness, self._parcel, self._started, self._notes)
        from playfield_lab.launch.ray_services import RayServices

        return RayServices(self.plan, self._cluster, self._started, self._notes)

    def run(self, view: View, stop: Stop, on_update: OnUpdate | None = None) -> bool:
        """Returns whether the run is finished. However it ends, no child is left."""
        with self._claim:
            return self._run(view, stop, on_update)

    def _run(self, view: View, stop: Stop, on_update: OnUpdate | None) -> bool:
        run = Run(self.plan.path)
        metrics, wanted = MetricsFollower(run), bool(on_update)

        def look(*, last: bool = False) -> None:
            nonlocal wanted
            summary, rows = metrics.read()
            view.show(self._notes.take(), summary, rows, last=last)
            for row in rows:
                # NumPy's False counts too, but None does not.
                if on_update and wanted and on_update(row) in (False,):
                    stop.asked, wanted = True, False

        services = self._start()
        try:
            while not (stop.asked or services.supervise()):
                look()
                time.sleep(_POLL_SECONDS)
        except BaseException as error:
            stop.hurry |= isinstance(error, KeyboardInterrupt)
            wanted = False
            raise
        finally:
            try:
                services.stop(stop)
            finally:
                look(last=True)
        return run.is_finished_under(self.plan.config)
