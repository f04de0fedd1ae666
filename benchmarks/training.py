"""Playfield's training against the peers', in alternation on the same cores."""

import math
import shutil
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import learning
from benchmarks.bare import emulator_rate, milliseconds_a_step
from benchmarks.tables import spread, table
from benchmarks.training_peers import cleanrl_rate, cleanrl_steps_to_18, sb3_rate
from tests.support.processes import Processes, cpu_seconds, megabytes, summary, wait_for

SEEDS = range(221, 231)
"""Never used for tuning."""
SECONDS, ROUNDS = 8, 3


class Pace(NamedTuple):
    rate: float
    cpu_ms: dict[str, float]
    """For each step, by the service's command."""
    megabytes: float


def pace(*arguments, seconds=SECONDS, warm_up=3000):
    with tempfile.TemporaryDirectory() as name, Processes() as processes:
        folder = Path(name)
        launcher = processes("train", "--device=cpu", *arguments, "--run-dir", folder)

        def sample(after):
            now = wait_for(lambda: (facts := summary(folder))["steps"] > after and facts)
            used = defaultdict(float)
            for name, pid in launcher.all_children():
                used[name] += cpu_seconds(pid)
            return now, used

        first, before = sample(warm_up)
        time.sleep(seconds)
        last, after = sample(summary(folder)["steps"])
        memory = sum(map(megabytes, [launcher.popen.pid, *(pid for _, pid in launcher.all_children())]))
        launcher.popen.terminate()
        launcher.wait()
    steps = last["steps"] - first["steps"]
    costs = {name: 1000 * (after[name] - before[name]) / steps for name in after}
    return Pace(steps / (last["wall_seconds"] - first["wall_seconds"]), costs, memory)


def has_bfloat16():
    return "bf16" in Path("/proc/cpuinfo").read_text()


def rates():
    reference, float32, paces = "--preset=reference", "--precision=float32", []
    bare, cleanrl = "The emulators alone", "CleanRL 1.2 PPO with EnvPool"

    def fast():
        paces.append(pace("pong"))
        return paces[-1].rate

    contenders = [
        (cleanrl, lambda: cleanrl_rate(SECONDS), None),
        ("Playfield, `reference` PPO", lambda: pace("pong", reference).rate, cleanrl),
        ("the same in float32", lambda: pace("pong", reference, float32).rate, cleanrl),
        (
            "Stable-Baselines3 2.9 PPO",
            lambda: max(sb3_rate("ppo", 4, envs) for envs in ("serial", "processes")),
            cleanrl,
        ),
        (bare, lambda: emulator_rate(SECONDS / 2), None),
        ("Playfield, the default: `fast` DQN", fast, bare),
        ("`fast` DQN in float32", lambda: pace("pong", float32).rate, bare),
        ("`fast` PPO", lambda: pace("pong", "--algo=ppo").rate, bare),
    ]
    if not has_bfloat16():
        contenders = [contender for contender in contenders if "float32" not in contender[0]]
    measured, parts = defaultdict(list), []
    for _ in range(ROUNDS):
        for name, measure, _ in contenders:
            measured[name].append(measure())
            print(name, round(measured[name][-1]), file=sys.stderr)
        parts.append(milliseconds_a_step(measured[bare][-1]))
    rows = [
        (
            name,
            spread(measured[name]),
            spread(np.divide(measured[name], measured[other]), 2) if other else "",
            other or "",
        )
        for name, _, other in contenders
    ]
    return (
        table(["", "Steps a second", "Ratio", "to"], rows)
        + f"\n\n{_costs([one.cpu_ms for one in paces], parts)}"
        + f"\n\nAll four processes hold {spread([one.megabytes for one in paces])} MB, before replay fills."
    )


def _costs(served, bare):
    """Both have each round's milliseconds, by service."""
    services = {"env": ["env"], "server": ["serve"], "trainer": ["trainer"], "all": ["env", "serve", "trainer"]}

    def row(name, keys):
        ours, floor = (np.array([sum(one[key] for key in keys) for one in rounds]) for rounds in (served, bare))
        return name.title(), spread(ours, 2), spread(floor, 2), spread(ours / floor, 2)

    columns = ["CPU ms a step, by default", "In a run", "Its emulator, inference or learner alone", "Ratio"]
    return table(columns, [row(name, keys) for name, keys in services.items()])


def cuda():
    """Not run unless it is named."""
    import torch

    paces = {preset: pace("pong", f"--preset={preset}", "--device=cuda", seconds=5) for preset in ("fast", "reference")}
    rows = [(f"`{preset}`", f"{one.rate:,.0f}", f"{one.cpu_ms['trainer']:.2f}") for preset, one in paces.items()]
    return table([torch.cuda.get_device_name(), "Steps a second", "The trainer's CPU ms a step"], rows)


def time_to_score():
    steps, name = cleanrl_steps_to_18(), "pong-default"
    peer_rates, folders = [cleanrl_rate(SECONDS)], []
    for seed in SEEDS:
        shutil.rmtree(learning.folder_of(name, seed), ignore_errors=True)
        folders.append(learning.train(name, seed, ["pong", "--target-score=18", "--device=cpu"]))
        if seed % 3 == 0:
            peer_rates.append(cleanrl_rate(SECONDS))
    learning.keep_curves(name, dict(zip(SEEDS, folders, strict=True)))
    ends = [summary(folder) for folder in folders]
    rows = [
        (seed, f"{end['steps']:,}", f"{end['wall_seconds']:.0f}", f"{end['score']:.1f}")
        for seed, end in zip(SEEDS, ends, strict=True)
    ]
    seconds = [end["wall_seconds"] if end["score"] >= 18 else math.inf for end in ends]
    ours, theirs = statistics.median(seconds), steps / statistics.median(peer_rates)
    return (
        table(["Seed", "Steps", "Seconds", "Score"], rows)
        + f"\n\nThe median is **{ours:.0f} s**. Between runs CleanRL made {spread(peer_rates)} steps a second, so "
        + f"its {steps:,} steps would take an estimated {theirs / 60:.0f} minutes: **{theirs / ours:.0f} times** ours, "
        + f"and {theirs / max(seconds):.0f} times our slowest."
    )
