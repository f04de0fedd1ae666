"""How a run of Pong scales with cores, and what the learner alone can take. Both need a CUDA device."""

import contextlib
import os
import sys
import traceback

from benchmarks.bare import Learning
from benchmarks.tables import table
from benchmarks.training import pace
from playfield.cores import usable_cores

DEVICES = ("cuda", "cpu")
SECONDS = 5
SERVICES = {"env": "Env ms", "serve": "Server ms", "trainer": "Trainer ms"}


def row(labels, measure, *arguments, **options):
    """A measurement that fails costs only its own row."""
    try:
        cells = [*labels, *measure(*arguments, **options)]
    except Exception:
        traceback.print_exc()
        cells = [*labels, "failed"]
    print(*cells, sep=" | ", file=sys.stderr, flush=True)
    return cells


@contextlib.contextmanager
def pinned(cores):
    """Processes started meanwhile inherit it."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def figures(rate, cpu_ms):
    return f"{rate:,.0f}", *(f"{cpu_ms[name]:.3f}" for name in SERVICES), f"{rate * sum(cpu_ms.values()) / 1000:.1f}"


def by_default(cores, device):
    with pinned(cores):
        return figures(*pace("pong", f"--device={device}", seconds=SECONDS, warm_up=8000)[:2])


def scaling():
    import torch

    counts = [cores for cores in (2, 4, 8, 16) if cores <= usable_cores()]
    rows = [row([cores, device], by_default, cores, device) for device in DEVICES for cores in counts]
    columns = ["Cores", "Learner", "Steps a second", *SERVICES.values(), "Cores busy"]
    return f"{table(columns, rows)}\n\nThe CUDA device is one {torch.cuda.get_device_name()}."


def update(given):
    learning = Learning(given)
    seconds = learning.seconds_an_update()
    return f"{1000 * seconds:,.0f}", f"{learning.steps / seconds:,.0f}"


def learner():
    dqn = {"algo": "dqn", "replay_start": 0}
    batches = {
        "`fast` DQN": dqn,
        "the same with `--network impala`": {**dqn, "network": "impala"},
        "the same with `--batch-scale 4`": {**dqn, "batch_scale": 4},
        "`fast` PPO": {},
        "`reference` PPO": {"preset": "reference"},
    }
    rows = [
        row([name, device], update, {**given, "device": device})
        for name, given in batches.items()
        for device in DEVICES
    ]
    import torch  # Only now that `Learning` has set the process up.

    return table([torch.cuda.get_device_name(), "Learner", "Milliseconds an update", "Steps a second"], rows)
