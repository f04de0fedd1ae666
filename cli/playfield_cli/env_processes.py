"""`playfield env` as several processes. Python's lock lets one process feed only so many cores."""

import logging
import sys
import time

from playfield.watchdog import watchdog
from playfield_cli.process import stop_on_signals, stopped_status
from playfield_lab.launch.child import Child, stop_children
from playfield_lab.launch.notes import Notes

log = logging.getLogger(__name__)


def run_env_processes(count: int, envs: int, threads: int) -> int:
    """Each is a client of its own, so an emulator's crash costs only that one's unfinished rollouts."""
    notes, stop, children = Notes(), stop_on_signals(), []
    for index in range(count):
        shares = [f"--envs={(envs + index) // count}", f"--threads={max(1, (threads + index) // count)}"]
        arguments = [*sys.argv[1:], *shares, "--processes=1"]
        children.append(Child(f"env client {index}", arguments, {}, notes, stall_seconds=watchdog.limit))
    log.info("running %d env clients", count)
    try:
        while not stop.asked:
            for child in children:
                if child.status():
                    child.restart()
            for line in notes.take():
                log.warning("%s", line)
            if all(child.status() == 0 for child in children):
                return 0
            time.sleep(0.2)
    finally:
        stop_children(children, stop)
    return stopped_status()
