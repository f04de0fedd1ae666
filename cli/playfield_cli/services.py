"""The commands that run one service. Each imports only its own, which keeps start-up short and torch out."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Iterator, Mapping
from typing import Any

from playfield.cores import usable_cores
from playfield.errors import InvalidArgument
from playfield.rpc.security import ClientSecurity, ServerSecurity
from playfield.settings import build
from playfield_cli import STARTED
from playfield_cli.process import LAUNCHED_AT, catch_interrupts, die_with_launcher, keep_freed_memory, run_service
from playfield_cli.settings import TrainerListen
from playfield_env_client.settings import EnvSettings

# ale-py emulates on threads of its own. An env written in Python needs a process for each core.
_CORES_A_PROCESS = 4


@contextlib.contextmanager
def _team() -> Iterator[None]:
    from playfield_trainer.learning import ranks, team

    die_with_launcher()
    # torch waits for the others in C++, where no handler of ours would run. Nothing is open yet that could be lost.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    team.join_team()
    yield
    ranks.part()


def trainer(values: Mapping[str, Any]) -> None:
    keep_freed_memory(1024)
    several = int(os.getenv("WORLD_SIZE", "1")) > 1
    if several and int(os.getenv("RANK", "0")):
        from playfield_trainer.learning.ranks import follow

        with _team():
            # Rank 0 needs the others until it has finished its update, and then tells them to leave.
            catch_interrupts()
            follow()
        return
    from playfield_env_client.games import game_spec
    from playfield_lab.launch.plan import plan_run
    from playfield_trainer.service.servicer import run_trainer

    config, path = plan_run(values)
    game = game_spec(config.run.game, config.game, config.run.actions)
    where, security = build(TrainerListen, values), build(ServerSecurity, values)
    started = float(os.getenv(LAUNCHED_AT, STARTED))
    with _team() if several else contextlib.nullcontext():
        run_service(lambda stop, _: run_trainer(game, config, path, where.listen, where.http, security, started, stop))


def serve(values: Mapping[str, Any]) -> None:
    if ("path" in values) == ("trainer" in values):
        raise InvalidArgument("serve needs either a policy file or directory, or --trainer HOST:PORT")
    keep_freed_memory(32)
    from playfield_policy_server.server import PolicyServer
    from playfield_policy_server.settings import ServeSettings

    async def run(stop: asyncio.Event, hurry: asyncio.Event) -> None:
        source = values.get("path") or values["trainer"]
        settings = build(ServeSettings, values)
        await PolicyServer(source, settings, build(ServerSecurity, values), build(ClientSecurity, values)).serve(
            stop, hurry
        )

    run_service(run)


def env(values: Mapping[str, Any]) -> None:
    settings = build(EnvSettings, values)
    threads = settings.threads or usable_cores()
    processes = settings.processes or (threads if "import_" in values else -(-threads // _CORES_A_PROCESS))
    if (processes := min(processes, settings.envs or processes)) > 1:
        from playfield_cli.env_processes import run_env_processes

        run_env_processes(processes, settings.envs, threads)
        return
    keep_freed_memory(32)
    from playfield.tasks import first_of
    from playfield_env_client.actor import run_env_client
    from playfield_env_client.gym_games import import_module

    import_module(values.get("import_"))
    security = build(ClientSecurity, values)
    run_service(
        lambda stop, _: first_of(run_env_client(values["trainer"], values["policy"], settings, security), stop.wait())
    )
