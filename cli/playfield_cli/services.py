"""The commands that run one service. Each imports only its own, which keeps start-up short and torch out."""

import asyncio
import atexit
import contextlib
import gc
import math
import os
import signal
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from playfield.cores import usable_cores
from playfield.errors import InvalidArgument
from playfield.rpc.security import ClientSecurity, ServerSecurity
from playfield.settings import build, read_toml, settings_of
from playfield.staying import Staying
from playfield.supervisor import CRASHED, STARTED_VARIABLE
from playfield.watchdog import Stalls, watchdog
from playfield_cli import STARTED
from playfield_cli.logs import log_last_words
from playfield_cli.process import exit_within, keep_freed_memory, on_stop, run_service, stopped_status
from playfield_cli.settings import TrainerListen
from playfield_env_client.settings import EnvSettings
from playfield_lab.extras import require_extra
from playfield_policy_server.settings import ServeSettings
from playfield_policy_server.web.settings import WebSettings
from playfield_trainer.config.resolve import GROUPS

if TYPE_CHECKING:
    from playfield_policy_server.server import Door

# ale-py emulates on threads of its own. An env written in Python needs a process for each core.
_CORES_A_PROCESS = 4
_ENV_EXIT_SECONDS = 3.0


@contextlib.contextmanager
def _team() -> Iterator[None]:
    from playfield_trainer.learning import ranks, team

    # torch waits for the others in C++, where no handler of ours would run. Nothing is open yet that could be lost.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    team.join_team()
    yield
    ranks.part()


def _follow_rank_0(values: Mapping[str, Any]) -> int:
    from concurrent.futures import ThreadPoolExecutor

    from playfield_trainer.learning.ranks import follow

    given = {**(read_toml(values["config"], GROUPS) if "config" in values else {}), **values}
    signals: list[bool] = []
    with _team(), ThreadPoolExecutor(1, "learner") as thread:
        # Rank 0 needs the others until it has finished its update, and then tells them to leave.
        on_stop(signals.append)
        thread.submit(follow, [given.get("algo", ""), given.get("network", "")]).result()
    return stopped_status() if signals else 0


def trainer(values: Mapping[str, Any]) -> int:
    require_extra("train", "training")
    keep_freed_memory(1024)
    # torch makes a million objects that last. Looking through them costs a fifth of its import, and a second at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    several = int(os.getenv("WORLD_SIZE", "1")) > 1
    if several and int(os.getenv("RANK", "0")):
        return _follow_rank_0(values)
    from playfield_env_client.games import game_spec
    from playfield_env_client.gym_envs import reusing_envs
    from playfield_lab.launch.parcel import open_parcel
    from playfield_lab.launch.plan import plan_run
    from playfield_trainer.service.life import run_trainer

    open_parcel()
    with reusing_envs():
        config, path = plan_run(values)
        watchdog.limit = config[Stalls].stall_seconds
        game = game_spec(config.run.game, config.game, config.run.actions)
    where, security = build(TrainerListen, values), build(ServerSecurity, values)
    started, stay = float(os.getenv(STARTED_VARIABLE, STARTED)), build(Staying, values).stay
    with _team() if several else contextlib.nullcontext():
        finished = run_service(
            lambda stop, _: run_trainer(game, config, path, where.listen, where.http, security, started, stop, stay)
        )
    return 0 if finished else stopped_status()


def _doors(values: Mapping[str, Any]) -> "list[Door]":
    if "web" not in values:
        return []
    from playfield_policy_server.web.door import WebDoor

    return [WebDoor(build(WebSettings, values), build(ServerSecurity, values)).open]


def serve(values: Mapping[str, Any]) -> None:
    if ("path" in values) == ("trainer" in values):
        raise InvalidArgument("serve needs either a policy file or directory, or --trainer HOST:PORT")
    if "web" not in values and (unused := values.keys() & settings_of(WebSettings).keys()):
        raise InvalidArgument(f"{min(unused)} is not used without --web; leave it out")
    settings = build(ServeSettings, values)
    if (processes := settings.processes or usable_cores()) > 1:
        from playfield_cli.serve_processes import run_serve_processes

        run_serve_processes(processes, settings, values)
        return
    keep_freed_memory(32)
    if "path" in values:
        from playfield_policy_server.sources.trials import start_early

        start_early()
    from playfield_policy_server.server import PolicyServer

    async def run(stop: asyncio.Event, hurry: asyncio.Event) -> None:
        source = values.get("path") or values["trainer"]
        security = build(ServerSecurity, values), build(ClientSecurity, values)
        await PolicyServer(source, settings, *security, doors=_doors(values)).serve(stop, hurry)

    run_service(run)


def env(values: Mapping[str, Any]) -> int:
    settings = build(EnvSettings, values)
    threads = settings.threads or usable_cores()
    processes = settings.processes or (threads if "import_" in values else math.ceil(threads / _CORES_A_PROCESS))
    processes = min(processes, settings.envs or processes)
    if processes > 1:
        from playfield_cli.env_processes import run_env_processes

        return run_env_processes(processes, settings.envs, threads)
    keep_freed_memory(32)
    from playfield.tasks import first_of
    from playfield_env_client.actor import run_env_client
    from playfield_env_client.env_failures import EnvFailed
    from playfield_env_client.gym_envs import import_module
    from playfield_lab.launch.parcel import open_parcel

    async def stopped(stop: asyncio.Event) -> None:
        await stop.wait()
        # It holds nothing worth waiting for, and its game may be blocked.
        exit_within(_ENV_EXIT_SECONDS)

    async def run(stop: asyncio.Event, hurry: asyncio.Event) -> int:
        security = build(ClientSecurity, values)
        await first_of(run_env_client(values["trainer"], values["policy"], settings, security), stopped(stop))
        if stop.is_set():
            return stopped_status()
        if build(Staying, values).stay:
            await stop.wait()
        return 0

    open_parcel()
    import_module(values.get("import_"))
    try:
        return run_service(run)
    except EnvFailed as error:
        # A game that fails now and then is worth starting again.
        log_last_words(error)
        return CRASHED
