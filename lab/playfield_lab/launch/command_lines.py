"""How a launcher calls each service, wherever it then runs it."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from playfield.rpc.security import Service, token_variable
from playfield.settings import settings_of
from playfield.supervisor import STARTED_VARIABLE
from playfield.watchdog import Stalls
from playfield_lab.launch.parcel import FUNCTION_PREFIX
from playfield_lab.launch.plan import RunPlan
from playfield_trainer.config.resolve import GROUPS, Config


def run_variables(started: float, *, private: bool = True) -> dict[str, str]:
    """A run that is not private is called by the user's own programs, so it has the user's tokens, if any."""
    tokens = {token_variable(service): secrets.token_urlsafe() for service in get_args(Service)} if private else {}
    # A cluster's job may have set WORLD_SIZE for another purpose.
    return {STARTED_VARIABLE: repr(started), "WORLD_SIZE": "1", **tokens}


def flags(values: Mapping[str, Any], *groups: type) -> list[str]:
    arguments, known = [], settings_of(*groups)
    for name, value in values.items():
        flag = known[name].flag
        if isinstance(value, bool):
            arguments.append(flag if value else flag.replace("--", "--no-"))
        else:
            arguments += [f"{flag}={one}" for one in (value if isinstance(value, tuple) else [value])]
    return arguments


def run_arguments(plan: RunPlan) -> list[str]:
    """Of `train` and `trainer`: every setting, so that no default has a say."""
    values = plan.config.values()
    return [values.pop("game"), f"--run-dir={plan.path}", *flags(values, *GROUPS)]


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


def env_arguments(
    config: Config, trainer: str, policies: Sequence[str], threads: int, envs: int = 0, groups: int = 2
) -> list[str]:
    sizes = [f"--envs={envs or config.envs}", f"--threads={threads}", f"--groups={groups}", "--processes=1"]
    return ["env", f"--trainer={trainer}", f"--policy={','.join(policies)}", *sizes, *playing_arguments(config)]
