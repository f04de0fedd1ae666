"""Steps a second of the training peers on Pong, from which their times to a score are estimated.

python -m benchmarks.training_peers [SECONDS_EACH]
"""

import subprocess
import sys
import tempfile
import time

from benchmarks.environments import HERE, PEERS, peer_python


def cleanrl_python():
    torch = next(line for line in (HERE.parent / "constraints.txt").read_text().split() if line.startswith("torch=="))
    return peer_python(
        "cleanrl",
        f"{torch} envpool==0.8.4 gym==0.23.1 numpy<2 tensorboard tyro",
        "cleanrl==1.2.0 --no-deps --ignore-requires-python",
    )


def cleanrl_rate(seconds):
    """It prints a line after each update of 1,024 steps."""
    command = [cleanrl_python(), "-u", "-m", "cleanrl.ppo_atari_envpool", "--env-id", "Pong-v5"]
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as peer:
        times = []
        for _ in (line for line in peer.stdout if line.startswith(b"SPS")):
            times.append(time.perf_counter())
            if times[-1] - times[0] > seconds:
                break
        peer.kill()
    return 1024 * (len(times) - 1) / (times[-1] - times[0])


def main(seconds=20):
    print(f"CleanRL PPO with EnvPool: {cleanrl_rate(float(seconds)):.0f}", flush=True)
    for algo in ("ppo", "a2c", "dqn"):
        rate = float(subprocess.check_output([sys.executable, PEERS / "time_sb3.py", algo, str(seconds)]))
        print(f"Stable-Baselines3 {algo.upper()}: {rate:.0f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
