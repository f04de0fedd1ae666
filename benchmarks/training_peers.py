"""The training peers on Pong.

python -m benchmarks.training_peers    runs CleanRL to a score of 18, which takes hours, and keeps its curve
"""

import contextlib
import csv
import re
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.environments import HERE, PEERS, peer_python
from benchmarks.learning import RESULTS, write_results

CLEANRL_CURVE = "pong-cleanrl"


@contextlib.contextmanager
def cleanrl_lines():
    torch = next(line for line in (HERE.parent / "constraints.txt").read_text().split() if line.startswith("torch=="))
    python = peer_python(
        "cleanrl",
        f"{torch} envpool==0.8.4 gym==0.23.1 numpy<2 tensorboard tyro",
        "cleanrl==1.2.0 --no-deps --ignore-requires-python",
    )
    command = [python, "-u", "-m", "cleanrl.ppo_atari_envpool", "--env-id", "Pong-v5"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as peer,
    ):
        try:
            yield peer.stdout
        finally:
            peer.kill()


def cleanrl_rate(seconds):
    """It prints a line after each update of 1,024 steps."""
    times = []
    with cleanrl_lines() as lines:
        for _ in (line for line in lines if line.startswith("SPS")):
            times.append(time.perf_counter())
            if times[-1] - times[0] > seconds:
                break
    return 1024 * (len(times) - 1) / (times[-1] - times[0])


def keep_cleanrl_curve(lines):
    scores, points = [], []
    for game in filter(None, (re.match(r"global_step=(\d+), episodic_return=(\S+)", line) for line in lines)):
        scores.append(float(game[2]))
        points.append((int(game[1]), round(statistics.fmean(scores[-20:]), 2)))
        if points[-1][1] >= 18:
            break
    write_results(CLEANRL_CURVE, ["step", "score"], points[::-25][::-1])


def cleanrl_steps_to_18():
    with (RESULTS / f"{CLEANRL_CURVE}.csv").open() as file:
        return next(int(row["step"]) for row in csv.DictReader(file) if float(row["score"]) >= 18)


def sb3_rate(seconds, envs):
    return float(subprocess.check_output([sys.executable, PEERS / "time_sb3.py", str(seconds), envs]))


if __name__ == "__main__":
    with cleanrl_lines() as printed:
        keep_cleanrl_curve(printed)
