"""How a run of Pong scales with cores, and what the learner alone can take. Both need a CUDA device."""

import contextlib
import os
import statistics
import sys
import time
import traceback

from benchmarks.tables import table
from benchmarks.training import pace
from playfield.cores import usable_cores
from playfield.spec import PolicySpec, Version
from playfield_cli.process import keep_freed_memory
from playfield_trainer.config.resolve import new_config
from tests.support.policies import game, noise_rollouts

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
    from playfield_trainer.learning.learner import Learner

    spec, config = game(), new_config(given)
    one, times = Learner(spec, config), []
    rollouts = noise_rollouts(spec, config.learn.batch_rollouts, config.learn.rollout_steps)
    for _ in range(9):
        began = time.perf_counter()
        one.update(rollouts, 0)
        one.export(PolicySpec(spec, "ppo", 0, Version()), exploring=True)
        times.append(time.perf_counter() - began)
    seconds = statistics.median(times[2:])
    return f"{1000 * seconds:,.0f}", f"{len(rollouts) * config.learn.rollout_steps / seconds:,.0f}"


def learner():
    """Updates and exports on one batch, in a process that is set up as the trainer's is."""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    keep_freed_memory(1024)
    import torch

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
    return table([torch.cuda.get_device_name(), "Learner", "Milliseconds an update", "Steps a second"], rows)
