"""A toy game, and a trainer, that go wrong on order. Importing this registers the game.

An order is a file in the folder $ORDERS. It holds for one use, unless its name ends in `always`.
"""

import errno
import json
import os
import signal
import sys
import time
from pathlib import Path

import gymnasium

from tests.support.toys import Match

FAULTY = "tests.support.faulty:Faulty-v0"


def ordered(name):
    order = Path(os.environ["ORDERS"], name)
    if order.exists():
        order.unlink(missing_ok=True)
        return True
    return order.with_name(f"{name} always").exists()


class Faulty(Match):
    def step(self, action):
        if "env" in sys.argv and self.turn == 0:
            if ordered("block"):
                Path(os.environ["ORDERS"], "blocked").touch()
                time.sleep(600)
            if ordered("raise"):
                raise RuntimeError("the level is missing")
            if ordered("print"):
                print('{"level": 1, "message": 2}\n\x1b[2J', "x" * 300_000, *range(3000), sep="\n", end="")
                os.write(2, b"\xff")
        return super().step(action)


def _replace(source, target, replace=os.replace):
    """At each write that finishes a run of 2,048 steps: `kill NAME`, `kill after NAME`, or `fill NAME`."""
    name, folder = Path(target).name, Path(target).parent
    last = "2048" in name or (folder / "checkpoints" / "step-000000000002048.npz").exists() or name == "best.onnx"
    if name == "summary.json":
        last = json.loads(Path(source).read_text())["finished"]
    if last and ordered(f"kill {name}"):
        os.kill(os.getpid(), signal.SIGKILL)
    if last and ordered(f"fill {name}"):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if last and ordered(f"kill the others at {name}"):
        launcher = os.getppid()
        for pid in map(int, Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split()):
            if pid != os.getpid():
                os.kill(pid, signal.SIGKILL)
    replace(source, target)
    if last and ordered(f"kill after {name}"):
        os.kill(os.getpid(), signal.SIGKILL)


gymnasium.register("Faulty-v0", Faulty)
if "trainer" in sys.argv:
    os.replace = _replace
