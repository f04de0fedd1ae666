"""A Ray actor that runs one service, as a child process on its node."""

import queue
import tempfile
from pathlib import Path
from typing import NamedTuple

import ray

from playfield.errors import PlayfieldError
from playfield_lab.launch.child import Child, free_ports, stop_children


class Order(NamedTuple):
    arguments: list[str]
    variables: dict[str, str]
    files: dict[str, bytes]
    """By the flag that names each."""


class Report(NamedTuple):
    host: str
    port: int
    """Free when the actor started, for its service to listen on."""
    status: int | None
    lines: list[str]
    error: str


class Host:
    def __init__(self, name: str) -> None:
        self._name, self._port = name, free_ports(1)[0]
        self._folder = tempfile.TemporaryDirectory(prefix="playfield-")
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._order: Order | None = None
        self._child: Child | None = None

    def free_port(self) -> int:
        return free_ports(1)[0]

    def ensure(self, order: Order | None, restart: bool = False) -> Report:
        """Runs `order`, unless it is already running. An actor that Ray has restarted so picks up where it was."""
        status, error = None, ""
        try:
            if order and order != self._order:
                if self._child:
                    # Its peer is gone. A trainer that waits on a lost learner would never get to a checkpoint.
                    self._child.wait(0)
                flags = []
                for flag, content in order.files.items():
                    (path := Path(self._folder.name, flag)).write_bytes(content)
                    flags.append(f"--{flag}={path}")
                self._order = order
                self._child = Child(self._name, [*order.arguments, *flags], order.variables, self._lines)
            if self._child and (status := self._child.status()) is not None and restart:
                self._child.restart()
        except PlayfieldError as refusal:
            error = str(refusal)
        lines = [self._lines.get() for _ in range(self._lines.qsize())]
        return Report(ray.util.get_node_ip_address(), self._port, status, lines, error)

    def stop(self) -> Report:
        stop_children([self._child] if self._child else [])
        self._folder.cleanup()
        return self.ensure(None)
