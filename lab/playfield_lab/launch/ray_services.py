"""The services on a Ray cluster. Ray places, restarts and removes them; the data still goes over our own gRPC."""

import contextlib
import functools
import logging
import os
import socket
import time
from dataclasses import dataclass
from typing import Any

import ray
import trustme
from ray.exceptions import ActorDiedError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from playfield.errors import PlayfieldError, first_line
from playfield.rpc.security import Address
from playfield.watchdog import Stalls
from playfield_lab.launch.child import RESTARTS, STOP_SECONDS, Restarts, Stop
from playfield_lab.launch.command_lines import env_arguments, run_variables, server_arguments, trainer_arguments
from playfield_lab.launch.notes import Notes
from playfield_lab.launch.plan import RunPlan
from playfield_lab.launch.ray_host import Host, Order, Report
from playfield_lab.launch.settings import Cluster

_ASK_SECONDS = 0.5


@dataclass(eq=False)
class _Slot:
    """One actor, and the last that was heard from it."""

    name: str
    actor: Any
    question: Any = None
    asked_at: float = 0.0
    report: Report | None = None
    restart: bool = False

    @property
    def address(self) -> str:
        return str(Address(self.report.host, self.report.port)) if self.report else ""


def connect(address: str) -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        if address != "auto":
            # Ray would go on trying for many minutes.
            socket.create_connection(Address.parse(address), timeout=5).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except OSError as error:
        raise PlayfieldError(f"no Ray cluster answers at {address}: {first_line(error)}") from None
    except (RayError, RuntimeError, ValueError) as error:
        # Among them, a cluster of another version of Ray or of Python.
        raise PlayfieldError(
            f"cannot join the Ray cluster at {address}: {' '.join(str(error).split())[:400]}"
        ) from None


class RayServices:
    def __init__(self, plan: RunPlan, cluster: Cluster, started: float, notes: Notes) -> None:
        self._plan, self._notes = plan._replace(path=plan.path.absolute()), notes
        self._variables, self._authority = run_variables(started), trustme.CA()
        self._certificate = functools.cache(self._issue)
        self._team_port, self._team_restarts = 0, Restarts()
        connect(cluster.ray or "")

        run, free = plan.config.run, ray.available_resources()
        self._threads = run.threads or 1
        gpus = int(run.device == "cuda" or (run.device == "auto" and free.get("GPU", 0) >= cluster.learners))
        needs = {
            "CPU": cluster.learners * self._threads + cluster.policy_servers + cluster.env_clients,
            "GPU": cluster.learners * gpus,
        }
        for resource, count in needs.items():
            if count > free.get(resource, 0):
                raise PlayfieldError(
                    f"the Ray cluster has {free.get(resource, 0):g} {resource}s free, and this run needs {count}: "
                    f"learners {cluster.learners}, policy servers {cluster.policy_servers}, "
                    f"env clients {cluster.env_clients}"
                )

        def place(name: str, **options: Any) -> _Slot:
            options = {"num_cpus": 1, "max_restarts": RESTARTS, "scheduling_strategy": "SPREAD", **options}
            return _Slot(name, ray.remote(Host).options(**options).remote(name, plan.config[Stalls].stall_seconds))

        # The trainer stays with the run directory, which is on this machine.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        learner = {"num_cpus": self._threads, "num_gpus": gpus}
        self._learners = [place("trainer", scheduling_strategy=here, **learner)]
        if not ray.wait([self._learners[0].actor.free_port.remote()], timeout=30)[0]:
            raise PlayfieldError(
                f"the trainer runs on this machine, whose Ray node lacks {self._threads} CPUs and {gpus} GPUs"
            )
        self._learners += [place(f"learner {rank}", **learner) for rank in range(1, cluster.learners)]
        self._servers = [place(f"policy server {index}") for index in range(cluster.policy_servers)]
        self._clients = [place(f"env client {index}") for index in range(cluster.env_clients)]
        self._form_team()

    def _issue(self, host: str) -> dict[str, bytes]:
        issued = self._authority.issue_cert(host)
        return {"tls-cert": issued.cert_chain_pems[0].bytes(), "tls-key": issued.private_key_pem.bytes()}

    def _form_team(self) -> None:
        """A new port changes every learner's order, so they all start again together."""
        self._team_port = ray.get(self._learners[0].actor.free_port.remote())

    def _order(self, slot: _Slot) -> Order | None:
        """None until the addresses that it needs are known. If one of them changes, so does the order."""
        head, trust = self._learners[0].report, {"tls-ca": self._authority.cert_pem.bytes()}
        if not (slot.report and head):
            return None
        trainer = self._learners[0].address
        if slot in self._servers:
            return Order(
                server_arguments(self._plan.config, trainer, slot.address, 1),
                self._variables,
                trust | self._certificate(slot.report.host),
            )
        if slot in self._clients:
            policies = [server.address for server in self._servers]
            return (
                Order(env_arguments(self._plan.config, trainer, policies, 1), self._variables, trust)
                if all(policies)
                else None
            )
        team = {
            "WORLD_SIZE": len(self._learners),
            "RANK": self._learners.index(slot),
            "MASTER_ADDR": head.host,
            "MASTER_PORT": self._team_port,
        }
        variables = self._variables | {name: str(value) for name, value in team.items()}
        return Order(
            [*trainer_arguments(self._plan, trainer), f"--threads={self._threads}"],
            variables,
            self._certificate(head.host),
        )

    def _hear(self, slot: _Slot) -> Report | None:
        """Never waits: an actor on a lost node has nothing to say until Ray has started it elsewhere."""
        if not (slot.question and ray.wait([slot.question], timeout=0)[0]):
            return None
        question, slot.question = slot.question, None
        try:
            report: Report = ray.get(question)
        except RayError as error:
            if isinstance(error, ActorDiedError) and not self._is_restarting(slot):
                raise PlayfieldError(f"Ray has given up on the {slot.name}: {first_line(error)}") from None
            return None
        if slot.report and slot.report[:2] != report[:2]:
            self._notes.add(f"Ray has restarted the {slot.name} on {report.host}")
        self._take(report)
        slot.report = report
        return report

    def _is_restarting(self, slot: _Slot) -> bool:
        """A call in flight fails alike whether or not Ray will try again. Only a dead actor fails the next one too."""
        with contextlib.suppress(ActorDiedError):
            with contextlib.suppress(ray.exceptions.GetTimeoutError, ray.exceptions.ActorUnavailableError):
                ray.get(slot.actor.free_port.remote(), timeout=1)
            return True
        return False

    def _take(self, report: Report) -> None:
        for line in report.lines:
            self._notes.add(line)
        if report.error:
            raise PlayfieldError(report.error)

    def supervise(self) -> bool:
        slots = [*self._learners, *self._servers, *self._clients]
        were_at = [(slot, slot.address) for slot in self._learners if slot.report]
        statuses = [(slot, report.status) for slot in slots if (report := self._hear(slot))]
        if (self._learners[0], 0) in statuses:
            return True
        # Any other learner, or an env client, exits with 0 only when it is told to.
        dead = [slot for slot, status in statuses if status or (status == 0 and slot in self._servers)]
        learner_died = any(slot in self._learners for slot in dead)
        if learner_died or any(slot.address != address for slot, address in were_at):
            # Ray has its own limit on moves.
            if learner_died:
                self._team_restarts.allow("the trainer or one of its learners died", self._notes)
            self._form_team()
            for slot in self._learners:
                slot.question, slot.asked_at = None, 0.0
        else:
            for slot in dead:
                slot.restart = True
        for slot in slots:
            if not slot.question and time.monotonic() - slot.asked_at > _ASK_SECONDS:
                slot.question = slot.actor.ensure.remote(self._order(slot), slot.restart)
                slot.asked_at, slot.restart = time.monotonic(), False
        return False

    def stop(self, stop: Stop) -> None:
        slots = *self._learners, *self._servers, *self._clients
        trainer, *others = (slot.actor.stop.remote(stop.hurry) for slot in slots)
        try:
            with contextlib.suppress(RayError):
                self._take(ray.get(trainer, timeout=STOP_SECONDS + 10))
            ray.wait(others, num_returns=len(others), timeout=1 if stop.hurry else 5)
        finally:
            ray.shutdown()
