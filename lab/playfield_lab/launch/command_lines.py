"""How a launcher calls each service, wherever it then runs it."""

import secrets
from collections.abc import Sequence

from playfield.rpc.security import token_variable
from playfield.settings import settings_of
from playfield.supervisor import STARTED_VARIABLE
from playfield.watchdog import Stalls
from playfield_lab.launch.parcel import FUNCTION_PREFIX
from playfield_lab.launch.plan import RunPlan
from playfield_trainer.config.resolve import GROUPS, Config


def run_variables(started: float) -> dict[str, str]:
    return {
        STARTED_VARIABLE: repr(started),
        token_variable("trainer"): secrets.token_urlsafe(),
        token_variable("policy"): secrets.token_urlsafe(),
        # A cluster's job may have set this for another purpose.
        "WORLD_SIZE": "1",
    }


def run_arguments(plan: RunPlan) -> list[str]:
    """Of `train` and `trainer`: every setting, so that no default has a say."""
    arguments, known = [plan.config.run.game, f"--run-dir={plan.path}"], settings_of(*GROUPS)
    for name, value in plan.config.values().items():
        flag = known[name].flag
        if isinstance(value, bool):
            arguments.append(flag if value else flag.replace("--", "--no-"))
        elif name != "game":
            arguments.append(f"{flag}={value}")
    return arguments


def playing_arguments(config: Config) -> list[str]:
    """Of any command that plays the run's game."""
    module, is_gym, _ = config.run.game.partition(":")
    imports = [f"--import={module}"] if is_gym and not config.run.game.startswith(FUNCTION_PREFIX) else []
    return [*imports, _stall_flag(config)]


def _stall_flag(config: Config) -> str:
    return f"--stall-seconds={config[Stalls].stall_seconds}"


def trainer_arguments(plan: RunPlan, listen: str) -> list[str]:
    return ["trainer", *run_arguments(plan), f"--listen={listen}"]


def server_arguments(config: Config, trainer: str, listen: str, threads: int) -> list[str]:
    return [
        "serve",
        f"--trainer={trainer}",
        f"--listen={listen}",
        "--drain-seconds=0",
        f"--threads={threads}",
        _stall_flag(config),
    ]


def env_arguments(config: Config, trainer: str, policies: Sequence[str], threads: int) -> list[str]:
    sizes = [f"--envs={config.envs}", f"--threads={threads}", "--processes=1"]
    return ["env", f"--trainer={trainer}", f"--policy={','.join(policies)}", *sizes, *playing_arguments(config)]
