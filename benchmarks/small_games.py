"""Wall time to a score on other people's games, as they come, beside Stable-Baselines3's PPO."""

import math
import os
import statistics
import subprocess
import sys
import tempfile

from benchmarks.environments import HERE, PEERS
from benchmarks.tables import table
from tests.support.processes import Processes, summary

GAMES = {
    "gymnasium:CartPole-v1": 475,
    "minigrid:MiniGrid-DoorKey-5x5-v0": 0.9,
    "vizdoom.gymnasium_wrapper:VizdoomBasic-v1": 75,
    "minatar:MinAtar/Breakout-v1": 10,
}
SEEDS, MOST_SECONDS = (11, 12, 13), 120
_PACKAGES = ["minigrid", "minatar", "vizdoom", "pygame-ce"]


def _with_games():
    """Variables under which both sides find the same copy of the games."""
    folder = HERE / ".peers" / "games"
    if not folder.exists():
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", folder, *_PACKAGES], check=True
        )
    return {"PYTHONPATH": os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), str(folder)]))}


def ours(game, seed, folder):
    with Processes() as processes:
        settings = [f"--seed={seed}", f"--target-score={GAMES[game]}", "--run-dir", folder]
        launcher = processes("train", game, *settings, env=_with_games(), cwd=folder)
        try:
            assert launcher.wait(MOST_SECONDS) == 0, launcher.output
        except subprocess.TimeoutExpired:
            launcher.popen.terminate()
            launcher.wait()
    return tuple(summary(folder)[name] for name in ("wall_seconds", "steps", "score"))


def theirs(game, seed, folder):
    command = [sys.executable, PEERS / "train_sb3.py", game, seed, GAMES[game], MOST_SECONDS]
    output = subprocess.check_output(list(map(str, command)), env=os.environ | _with_games(), cwd=folder, text=True)
    return tuple(map(float, output.splitlines()[-1].split()))


def compare(games=GAMES, seeds=SEEDS):
    rows = []
    for game in games:
        cells, seconds = {ours: [], theirs: []}, {ours: [], theirs: []}
        for seed in seeds:
            for side in (ours, theirs):
                with tempfile.TemporaryDirectory() as folder:
                    took, steps, score = side(game, seed, folder)
                print(game, side.__name__, seed, took, steps, score, file=sys.stderr, flush=True)
                reached = score >= GAMES[game]
                seconds[side].append(took if reached else math.inf)
                cells[side].append(f"{took:.0f}" if reached else f"not reached ({score:.3g})")
        our_median, their_median = map(statistics.median, seconds.values())
        bound = "" if math.isfinite(their_median) else "over "
        ratio = f"{bound}{min(their_median, MOST_SECONDS) / our_median:.1f}x" if math.isfinite(our_median) else "n/a"
        rows.append([f"{game.partition(':')[2]} to {GAMES[game]}", *map(", ".join, cells.values()), ratio])
    return table(["Game", "Playfield, seconds", "Stable-Baselines3, seconds", "Sooner, by medians"], rows)
