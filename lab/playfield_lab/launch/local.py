"""The three services as child processes on loopback."""

import contextlib
import json
import os
import tempfile
import time
from collections.abc import Sequence

from playfield.files import replace_file
from playfield.rpc.ports import HELD_VARIABLE, hold_port
from playfield.supervisor import CPU_FORMAT, CPU_VARIABLE
from playfield.watchdog import Stalls
from playfield_lab.launch.child import Child, Stop, stop_children
from playfield_lab.launch.command_lines import env_arguments, run_variables, server_arguments, trainer_arguments
from playfield_lab.launch.harness import Harness, HarnessPlan
from playfield_lab.launch.notes import Notes
from playfield_lab.launch.parcel import PARCEL_VARIABLE, Parcel
from playfield_lab.launch.plan import RunPlan
from playfield_lab.launch.sizing import Layout
from playfield_trainer.run.stored import COST, Run

_HARNESS_STOP_SECONDS = 1.0


class _CpuMeter:
    """The CPU time that a run has cost, over all its services and all the commands that went on with it."""

    def __init__(self, run: Run) -> None:
        self._run, self._steps, self._began = run, run.steps, time.thread_time()
        self._earlier = run.cpu_seconds if self._steps else 0.0
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        """The trainer reads this command's share here."""
        self.count([])

    def count(self, children: list[Child]) -> float:
        seconds = time.thread_time() - self._began + sum(child.cpu_seconds for child in children)
        os.pwrite(self.file.fileno(), CPU_FORMAT.pack(seconds), 0)
        return seconds

    def save(self, children: list[Child]) -> None:
        if self._earlier is not None and self._run.steps > self._steps:
            seconds = self._earlier + self.count(children)
            cost = {"steps": self._run.steps, "cpu_seconds": round(seconds, 1)}
            # On a full disk, the run's own error is the one to tell. Without this file its cost is only unknown.
            with contextlib.suppress(OSError):
                replace_file(self._run.path / COST, json.dumps(cost).encode())


class LocalServices:
    def __init__(
        self, plan: RunPlan, layout: Layout, harness: HarnessPlan | None, parcel: Parcel, started: float, notes: Notes
    ) -> None:
        config, run = plan.config, Run(plan.path)
        variables = run_variables(started, private=not harness)
        self._meter, self._held = _CpuMeter(run), contextlib.ExitStack()
        cpu = self._held.enter_context(self._meter.file).fileno()

        def start(name: str, arguments: list[str], held: str, contents: Parcel) -> Child:
            file = self._held.enter_context(contents.write()).fileno()
            own = {**variables, HELD_VARIABLE: held, PARCEL_VARIABLE: str(file), CPU_VARIABLE: str(cpu)}
            return Child(name, arguments, own, notes, stall_seconds=config[Stalls].stall_seconds, files=[file, cpu])

        # Chosen up front, so that the children can start at once and a restarted one is found where it was.
        trainer = self._hold_address()
        policies = held = [self._hold_address() for _ in range(layout.servers)]
        server_flags: Sequence[str] = ()
        self._harness: Harness | None = None
        if harness:
            if harness.listen.port:
                policies, held = [str(harness.listen)], [""]
            self._harness, server_flags = Harness(harness.command, policies[0], run, notes), harness.server_flags

        self._trainer = start("trainer", trainer_arguments(plan, trainer), trainer, parcel)
        self._servers = []
        for policy, its_held in zip(policies, held, strict=True):
            serving = [*server_arguments(config, trainer, policy, layout.server_threads), *server_flags]
            self._servers.append(start("policy server", serving, its_held, Parcel()))
        self._services = [self._trainer, *self._servers]
        for index, envs in enumerate(layout.envs):
            # Clients that each keep to servers of their own never queue behind each other.
            own = policies[index % layout.servers :: len(layout.envs)]
            playing = env_arguments(config, trainer, own, layout.env_threads(envs), envs, layout.groups)
            self._services.append(start("env client", playing, "", Parcel(parcel.games)))

    def _hold_address(self) -> str:
        holder, address = hold_port("127.0.0.1")
        self._held.enter_context(holder)
        return str(address)

    def supervise(self) -> bool:
        self._meter.count(self._services)
        if self._trainer.status() == 0:
            if self._harness:
                self._harness.let_part()
            return True
        for child in self._services:
            # An env client that exits with 0 was told that the run is finished.
            if child.status() is not None and (child in self._servers or child.status()):
                child.restart()
        if self._harness:
            self._harness.supervise()
        return False

    def stop(self, stop: Stop) -> None:
        with self._held:
            if self._harness and self._harness.child:
                stop_children([self._harness.child], Stop(), seconds=_HARNESS_STOP_SECONDS)
            stop_children(self._services, stop)
            self._meter.save(self._services)
        self._trainer.status()
