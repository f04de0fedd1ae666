"""The CPU time and memory that each service of `playfield train` spends on a step. Linux only.

python -m benchmarks.costs GAME [train options]
"""

import os
import sys
import tempfile
import time
from pathlib import Path

from tests.support.processes import Processes, megabytes, summary, wait_for

SECONDS = 15


def cpu_seconds(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


def main(*arguments):
    with tempfile.TemporaryDirectory() as name, Processes() as processes:
        folder = Path(name)
        launcher = processes("train", *arguments, "--run-dir", folder)
        wait_for(lambda: summary(folder)["steps"] > 2000)
        pids = {"launcher": launcher.popen.pid, **launcher.children()}
        before, first = {service: cpu_seconds(pid) for service, pid in pids.items()}, summary(folder)["steps"]
        time.sleep(SECONDS)
        steps = summary(folder)["steps"] - first
        print(f"{steps / SECONDS:,.0f} steps a second")
        for service, pid in pids.items():
            print(f"{service}: {1e6 * (cpu_seconds(pid) - before[service]) / steps:.0f} us, {megabytes(pid):.0f} MB")
        launcher.popen.terminate()
        launcher.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
