"""The three parts of a step of Pong, each run with no service around it."""

import contextlib
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from playfield.cores import usable_cores
from playfield.spec import PolicySpec, Version
from playfield_cli.process import keep_freed_memory
from playfield_env_client.emulators import Emulators
from playfield_policy_server.inference.model import MAX_BATCH, load_model
from playfield_trainer.config.resolve import new_config
from tests.support.policies import game, noise_rollouts, observations


def emulator_rate(seconds):
    """ale-py's vector env with its preprocessing and random actions, one on each core."""
    groups = [Emulators(game(), 8) for _ in range(usable_cores())]
    for group in groups:
        group.reset(0)

    def rate(emulators):
        began, steps, rng = time.perf_counter(), 0, np.random.default_rng(0)
        with contextlib.closing(emulators):
            while time.perf_counter() - began < seconds:
                steps += len(emulators.step(rng.integers(6, size=8)).rewards)
        return steps / (time.perf_counter() - began)

    with ThreadPoolExecutor(len(groups)) as pool:
        return sum(pool.map(rate, groups))


def _median_seconds(work, times):
    durations = []
    for _ in range(times):
        began = time.perf_counter()
        work()
        durations.append(time.perf_counter() - began)
    # The first few warm caches, and fill a replay store.
    return statistics.median(durations[4:])


class Learning:
    """A learner that updates on one batch, in a process that is set up as the trainer's is."""

    def __init__(self, given):
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        keep_freed_memory(1024)
        from playfield_trainer.learning.learner import Learner

        config = new_config(given)
        self.learner, self.steps = Learner(game(), config), config.batch_steps
        self.rollouts = noise_rollouts(game(), config.learn.batch_rollouts, config.learn.rollout_steps)

    def update_and_export(self):
        self.learner.update(self.rollouts, 0)
        return self.learner.export(PolicySpec(game(), "test", 0, Version()), exploring=True)

    def seconds_an_update(self):
        return _median_seconds(self.update_and_export, 11)


def milliseconds_a_step(emulators_a_second):
    """Of one core, for the default recipe, by the command of the service that does that part."""
    learning = Learning({"algo": "dqn", "replay_start": 0, "device": "cpu", "threads": 1})
    model, batch = load_model(learning.update_and_export()), observations(MAX_BATCH)
    return {
        "env": 1000 * usable_cores() / emulators_a_second,
        "serve": 1000 * _median_seconds(lambda: model.run(batch), 200) / len(batch),
        "trainer": 1000 * learning.seconds_an_update() / learning.steps,
    }
