"""How a local run is fitted to its machine: the size of its batch, and its processes and threads."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from playfield.errors import counted
from playfield_env_client.games import Findings
from playfield_trainer.config.recipes import RECIPES
from playfield_trainer.config.resolve import BATCHES, Config

# What a preset's batch keeps busy: one process of emulators, one server, and the learner's threads.
_CORES_A_BATCH = 4
_LARGEST_SCALE = 4
# A run needs enough updates, however few steps it has.
_STEPS_A_SCALE = 250_000
_LEAST_ENVS_A_PROCESS = 8
# A process makes its emulators one after another, and this many take seconds.
_MANY_ENVS = 64
# Below this a step costs less than its share of the calls, and a further process would only add calls.
_SLOW_STEP_SECONDS = 0.0002
# So that some have a step to take while others wait for their actions.
_LONE_ENVS_A_CORE = 2


def batch_scale(config: Config, given: Mapping[str, Any], cores: int) -> int:
    """For a new run. A larger batch uses more cores and learns less from a step, so it only ever saves wall time."""
    run = config.run
    is_tuned = (run.preset, run.recipe) == ("fast", RECIPES[-1]) and run.algo in ("dqn", "ppo") and not run.rnd
    can_grow = is_tuned and config.game.has_picture and not (run.actions or run.cpu_seconds)
    if not can_grow or given.keys() & {*BATCHES, "learning_rate"}:
        return 1
    return max(1, min(cores // _CORES_A_BATCH, run.steps // _STEPS_A_SCALE, _LARGEST_SCALE))


class Layout(NamedTuple):
    envs: list[int]
    """The emulators of each env client. Empty if a harness plays."""
    groups: int
    """In each env client."""
    servers: int
    server_threads: int
    cores: int

    def env_threads(self, envs: int) -> int:
        return math.ceil(self.cores * envs / sum(self.envs))

    def describe(self) -> str:
        players = f"{counted(sum(self.envs), 'env')} in {counted(len(self.envs), 'process', 'processes')}, "
        return f"{counted(self.cores, 'core')}: {players if self.envs else ''}{counted(self.servers, 'policy server')}"


def _share_envs(config: Config, game: Findings, cores: int) -> list[int]:
    envs, processes = config.envs, config.run.env_processes
    if not game.shares_process:
        return [1] * (processes or config.run.envs or min(envs, _LONE_ENVS_A_CORE * cores))
    if not config.learn.max_lag:
        # A seed repeats only if one process plays all, so no timing may decide this.
        wanted = 1
    elif game.step_seconds > _SLOW_STEP_SECONDS:
        # Python's lock lets one process step its envs on one core only.
        wanted = cores
    else:
        to_feed_the_cores = min(cores // _CORES_A_BATCH, envs // _LEAST_ENVS_A_PROCESS)
        wanted = max(to_feed_the_cores, min(cores, envs // _MANY_ENVS))
    processes = min(processes or max(1, wanted), envs)
    return [(envs + index) // processes for index in range(processes)]


def lay_out(config: Config, game: Findings, cores: int, servers: int | None = None) -> Layout:
    envs = [] if config.run.actions else _share_envs(config, game, cores)
    serving_cores = max(1, cores // _CORES_A_BATCH)
    servers = servers or max(1, min(serving_cores, len(envs)))
    # DQN's learner fills a core. With only one more, a second group has nowhere to run and only doubles the calls.
    groups = 1 if config.run.algo == "dqn" and config.learn.max_lag and cores <= 2 else 2
    return Layout(envs, groups, servers, max(1, serving_cores // servers), cores)
