"""A Ray actor that runs one service, as a child process on its node."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import ray

from playfield.errors import PlayfieldError
from playfield.rpc.ports import HELD_VARIABLE, hold_port
from playfield_lab.launch.child import Child, Stop, stop_children
from playfield_lab.launch.notes import Notes


class Order(NamedTuple):
    arguments: list[str]
    variables: dict[str, str]
    files: dict[str, bytes]
    """By the flag that names each."""


class Report(NamedTuple):
    host: str
    port: int
    """Held for as long as the actor lives, for its service to listen on."""
    status: int | None
    lines: list[str]
    error: str


def visible_gpus() -> dict[str, str]:
    """Variables for a child of this actor. Ray leaves every GPU visible to an actor that asked for none."""
    return {} if ray.get_gpu_ids() else {"CUDA_VISIBLE_DEVICES": ""}


class Host:
    def __init__(self, name: str, stall_seconds: float) -> None:
        self._name, self._stall_seconds = name, stall_seconds
        self._holder, self._address = hold_port(ray.util.get_node_ip_address())
        self._folder = tempfile.TemporaryDirectory(prefix="playfield-")
        self._notes = Notes()
        self._order: Order | None = None
        self._child: Child | None = None

    def free_port(self) -> int:
        holder, address = hold_port(self._address.host)
        holder.close()
        return address.port

    def _start(self, order: Order) -> None:
        if self._child:
            # Its peer is gone. A trainer that waits on a lost learner would never get to a checkpoint.
            self._child.kill()
        arguments = list(order.arguments)
        for flag, content in order.files.items():
            path = Path(self._folder.name, flag)
            path.write_bytes(content)
            arguments.append(f"--{flag}={path}")
        variables = {**order.variables, **visible_gpus(), HELD_VARIABLE: str(self._address)}
        self._order = order
        self._child = Child(self._name, arguments, variables, self._notes, stall_seconds=self._stall_seconds)

    def ensure(self, order: Order | None, restart: bool = False) -> Report:
        """Runs `order`, unless it is already running. An actor that Ray has restarted so picks up where it was."""
        status, error = None, ""
        try:
            if order and order != self._order:
                self._start(order)
            if self._child and restart and self._child.status() is not None:
                self._child.restart()
            status = self._child.status() if self._child else None
        except PlayfieldError as refusal:
            error = str(refusal)
        return Report(*self._address, status, self._notes.take(), error)

    def stop(self, hurry: bool) -> Report:
        stop_children([self._child] if self._child else [], Stop(hurry=hurry))
        self._folder.cleanup()
        return self.ensure(None)
