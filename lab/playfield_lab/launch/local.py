"""The three services as child processes on loopback."""

import queue
from collections.abc import Callable

from playfield.cores import usable_cores
from playfield.spec import GameSpec
from playfield_lab.launch.child import Child, free_ports, stop_children
from playfield_lab.launch.command_lines import env_arguments, run_variables, server_arguments, trainer_arguments
from playfield_lab.launch.plan import RunPlan


class LocalServices:
    def __init__(self, plan: RunPlan, game: GameSpec, lines: queue.SimpleQueue[str]) -> None:
        cores = usable_cores()
        # Chosen up front, so that the children can start at once and a restarted one is found where it was.
        trainer, policy = (f"127.0.0.1:{port}" for port in free_ports(2))
        variables = run_variables()
        commands = {
            "trainer": trainer_arguments(plan, trainer),
            "policy server": server_arguments(trainer, policy, max(1, cores // 4)),
            "env client": env_arguments(plan, game, trainer, [policy], cores),
        }
        self._children = [Child(name, arguments, variables, lines) for name, arguments in commands.items()]

    def supervise(self, finished: Callable[[], bool]) -> bool:
        statuses = [child.status() for child in self._children]
        if finished():
            return statuses[0] is not None
        for child, status in zip(self._children, statuses, strict=True):
            if status is not None:
                child.restart()
        return False

    def stop(self) -> None:
        stop_children(self._children)
        self._children[0].status()
