"""Playfield's training against the peers', in alternation on the same cores."""

import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.bare import emulator_rate, milliseconds_a_step
from benchmarks.tables import spread, table
from benchmarks.training_peers import cleanrl_rate, sb3_rate
from tests.support.processes import Processes, cpu_seconds, megabytes, summary, wait_for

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
            lambda: max(sb3_rate(4, envs) for envs in ("serial", "processes")),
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
