"""How a local run's emulators are shared among processes."""

from playfield.cores import usable_cores
from playfield_env_client.games import Findings
from playfield_trainer.config.resolve import Config

# Below this a step costs less than its share of the calls, and a further process would only add calls.
_SLOW_STEP_SECONDS = 0.0002
# So that some have a step to take while others wait for their actions.
_LONE_ENVS_A_CORE = 2


def share_envs(config: Config, game: Findings) -> list[int]:
    """The emulators of each env client. Python's lock lets one process step its envs on one core only."""
    envs, processes = config.envs, config.run.env_processes
    if not game.shares_process:
        return [1] * (processes or config.run.envs or min(envs, _LONE_ENVS_A_CORE * usable_cores()))
    processes = min(processes or (usable_cores() if game.step_seconds > _SLOW_STEP_SECONDS else 1), envs)
    return [(envs + index) // processes for index in range(processes)]
