"""How a run of Pong scales with cores, and what the learner alone can take. Both need a CUDA device."""

import contextlib
import os
import statistics
import sys
import tempfile
import time
import traceback
from pathlib import Path

import psutil

from benchmarks.tables import table
from benchmarks.training import pace
from playfield.cores import usable_cores
from playfield.spec import PolicySpec, Version
from playfield_cli.process import keep_freed_memory
from playfield_trainer.config.resolve import new_config
from tests.support.policies import game, noise_rollouts
from tests.support.processes import Processes, cpu_seconds, free_address, summary, wait_for

DEVICES = ("cuda", "cpu")
ENVS_A_CORE, SECONDS = 16, 5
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


def usage(services):
    """CPU seconds of each process and of its main thread, which runs its event loop."""
    return {
        (name, one.pid): (cpu_seconds(one.pid), cpu_seconds(f"{one.pid}/task/{one.pid}"))
        for name, started in services.items()
        for parent in (psutil.Process(process.popen.pid) for process in started)
        for one in [parent, *parent.children()]
    }


def by_hand(cores, servers=1, minibatch=256):
    envs, trainer = ENVS_A_CORE * cores, free_address()
    with pinned(cores), tempfile.TemporaryDirectory() as name, Processes() as processes:
        folder = Path(name)
        flags = [f"--device={DEVICES[0]}", f"--batch-rollouts={envs}", f"--minibatch={minibatch}", "--steps=100M"]
        services = {"trainer": [processes("trainer", "pong", "--listen", trainer, "--run-dir", folder, *flags)]}
        threads = f"--threads={max(1, cores // servers)}"
        services["serve"] = [processes.serve("--trainer", trainer, threads) for _ in range(servers)]
        policy = ",".join(server.address for server in services["serve"])
        services["env"] = [processes("env", "--trainer", trainer, "--policy", policy, f"--envs={envs}")]

        def sample(after):
            return wait_for(lambda: (facts := summary(folder))["steps"] > after and facts), usage(services)

        first, before = sample(4 * envs * 32)
        time.sleep(SECONDS)
        last, after = sample(summary(folder)["steps"])
        # Killed instead, `env` would leave its processes to run into the next measurement.
        services["env"][0].popen.terminate()
        services["env"][0].wait()
    steps, seconds = (last[key] - first[key] for key in ("steps", "wall_seconds"))
    cpu_ms, loops = dict.fromkeys(SERVICES, 0), dict.fromkeys(SERVICES, 0)
    for (name, pid), (whole, loop) in after.items():
        cpu_ms[name] += 1000 * (whole - before[name, pid][0]) / steps
        loops[name] = max(loops[name], (loop - before[name, pid][1]) / seconds)
    busy = ", ".join(f"{share:.0%}" for share in loops.values())
    return *figures(steps / seconds, cpu_ms), busy, last["slowest_stage"].replace("_", " ")


def scaling():
    import torch

    counts = [cores for cores in (2, 4, 8, 16) if cores <= usable_cores()]
    most, columns = counts[-1], ["Steps a second", *SERVICES.values(), "Cores busy"]
    default = [row([cores, device], by_default, cores, device) for device in DEVICES for cores in counts]
    sized = [row([cores], by_hand, cores) for cores in counts] + [
        row([f"{most}, 4 servers"], by_hand, most, servers=4),
        row([f"{most}, `--minibatch 2048`"], by_hand, most, minibatch=2048),
        row([f"{most}, both"], by_hand, most, servers=4, minibatch=2048),
    ]
    return "\n\n".join(
        [
            "`playfield train pong`:",
            table(["Cores", "Learner", *columns], default),
            f"The services started by hand, with {ENVS_A_CORE} emulators a core and a batch to match:",
            table(["Cores", *columns, "Event loops: env, server, trainer", "Slowest stage"], sized),
            f"The CUDA device is one {torch.cuda.get_device_name()}.",
        ]
    )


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

    batches = {
        "`fast` PPO": {},
        "`reference` PPO": {"preset": "reference"},
        "`fast` with `--network impala`": {"network": "impala"},
        "`fast`, 256 rollouts": {"batch_rollouts": 256},
        "the same with `--minibatch 2048`": {"batch_rollouts": 256, "minibatch": 2048},
    }
    rows = [
        row([name, device], update, {**given, "device": device})
        for name, given in batches.items()
        for device in DEVICES
    ]
    return table([torch.cuda.get_device_name(), "Learner", "Milliseconds an update", "Steps a second"], rows)
