"""Where the pipeline stops scaling, on a machine of any size: emulators and the learner only sleep.

Both are slowed by the same factor, so that the services' real work fits on two cores. That work is not slowed, so its
share is smaller than it would be. What this shows is the cost of waiting: for permits, batches and new policies.
"""

import time

from torch import nn

from benchmarks.sleepy_game import SLOWER
from benchmarks.tables import table
from benchmarks.training import pace

UPDATE_SECONDS, LEARNED_STEP_SECONDS = SLOWER * 0.02, SLOWER * 0.000005
"""Assumed of a GPU: a fixed time for an update's kernels, and some for each step."""


class Drowsy(nn.Module):
    def __init__(self, setup):
        super().__init__()
        self.network = setup.network()

    def losses(self, batch, steps, rng):
        time.sleep(UPDATE_SECONDS + LEARNED_STEP_SECONDS * batch.actions.numel())
        yield {"loss": self.network.value_head.bias.square().sum()}


def simulate(cores):
    sizes = {"env-processes": cores, "batch-rollouts": 16 * cores, "policy-servers": max(1, cores // 4)}
    flags = [f"--algo={__name__}:Drowsy", "--rollout-steps=16", *(f"--{flag}={size}" for flag, size in sizes.items())]
    return pace("benchmarks.sleepy_game:Sleepy-v0", *flags, seconds=20, warm_up=512 * cores)


def scaling():
    paces, rows = {cores: simulate(cores) for cores in (1, 4, 16)}, []
    for cores, (rate, cpu_ms, _) in paces.items():
        busy = rate * sum(cpu_ms.values()) / 1000
        rows.append((cores, f"{rate:,.0f}", f"{rate / cores / paces[1].rate:.0%}", f"{busy:.1f}"))
    header = ["Simulated emulator cores", f"Steps a second, slowed {SLOWER} times", "Of perfect", "Real cores busy"]
    return table(header, rows)
