"""How a launcher calls each service, wherever it then runs it."""

import secrets
from collections.abc import Sequence

from playfield.rpc.security import token_variable
from playfield.settings import settings_of
from playfield.spec import GameSpec
from playfield_cli import STARTED
from playfield_cli.process import LAUNCHED_AT
from playfield_lab.launch.plan import RunPlan
from playfield_trainer.config.resolve import GROUPS, Config


def run_variables() -> dict[str, str]:
    return {
        LAUNCHED_AT: repr(STARTED),
        token_variable("trainer"): secrets.token_urlsafe(),
        token_variable("policy"): secrets.token_urlsafe(),
        # A cluster's job may have set this for another purpose.
        "WORLD_SIZE": "1",
    }


def setting_flags(config: Config) -> list[str]:
    known = settings_of(*GROUPS)
    return [
        f"--{'' if value else 'no-'}{known[name].flag[2:]}"
        if isinstance(value, bool)
        else f"{known[name].flag}={value}"
        for name, value in config.values().items()
        if name != "game"
    ]


def trainer_arguments(plan: RunPlan, listen: str) -> list[str]:
    flags = setting_flags(plan.config)
    return ["trainer", plan.config.run.game, f"--listen={listen}", f"--run-dir={plan.path}", *flags]


def server_arguments(trainer: str, listen: str, threads: int) -> list[str]:
    return ["serve", f"--trainer={trainer}", f"--listen={listen}", "--drain-seconds=0", f"--threads={threads}"]


def env_arguments(plan: RunPlan, game: GameSpec, trainer: str, policies: Sequence[str], threads: int) -> list[str]:
    sizes = [f"--envs={plan.config.envs}", f"--threads={threads}", "--processes=1"]
    imports = [f"--import={game.gym_module}"] if game.gym_module else []
    return ["env", f"--trainer={trainer}", f"--policy={','.join(policies)}", *sizes, *imports]
