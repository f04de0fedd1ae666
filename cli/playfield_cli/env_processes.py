"""`playfield env` as several processes. Python's lock lets one process feed only so many cores."""

import logging
import queue
import sys

from playfield_cli import STARTED
from playfield_cli.process import LAUNCHED_AT, catch_interrupts
from playfield_lab.launch.child import Child, stop_children

log = logging.getLogger(__name__)


def run_env_processes(count: int, envs: int, threads: int) -> None:
    """Each is a client of its own, so an emulator's crash costs only that one's unfinished rollouts."""
    lines: queue.SimpleQueue[str] = queue.SimpleQueue()
    interrupted, children = catch_interrupts(), []
    for index in range(count):
        shares = [
            f"--envs={(envs + index) // count}",
            f"--threads={max(1, (threads + index) // count)}",
            "--processes=1",
        ]
        children.append(Child(f"env client {index}", [*sys.argv[1:], *shares], {LAUNCHED_AT: repr(STARTED)}, lines))
    log.info("running %d env clients", count)
    try:
        while not interrupted.wait(0.2):
            statuses = [child.status() for child in children]
            for child, status in zip(children, statuses, strict=True):
                if status:
                    child.restart()
            while not lines.empty():
                log.warning("%s", lines.get())
            if all(status == 0 for status in statuses):
                return
    finally:
        stop_children(children)
