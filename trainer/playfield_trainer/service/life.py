"""The trainer's life, from listening to exit."""

import asyncio
import contextlib
import logging
import time
from pathlib import Path

from playfield.rpc.listening import listen
from playfield.rpc.probes import serve_probes
from playfield.rpc.security import Address, ServerSecurity
from playfield.spec import GameSpec
from playfield.supervisor import launcher_line
from playfield.v1.trainer_pb2 import GetStatusResponse
from playfield.v1.trainer_pb2_grpc import add_TrainerServiceServicer_to_server
from playfield_trainer.config.resolve import Config
from playfield_trainer.run.directory import RunDir
from playfield_trainer.service.metrics import status_registry
from playfield_trainer.service.servicer import TrainerService
from playfield_trainer.service.trainer import Trainer

log = logging.getLogger(__name__)

_FAREWELL_SECONDS = 10.0
# Longer than a client waits between attempts to connect.
_RECONNECT_SECONDS = 2.5


async def _say_farewell(trainer: Trainer, stop: asyncio.Event) -> None:
    """Clients hear that the run is over from their next call. One that misses this hears it from its policy server."""
    # Clients of a trainer that died as it finished are still trying to reach it. A launcher stops its own.
    earliest = time.monotonic() + (_RECONNECT_SECONDS if trainer.had_ended and not launcher_line() else 0)
    while not stop.is_set():
        all_told = all(client.told_finished for client in trainer.roster.heard_within(_FAREWELL_SECONDS))
        if all_told and time.monotonic() >= earliest:
            return
        await asyncio.sleep(0.02)


async def run_trainer(
    game: GameSpec,
    config: Config,
    path: Path,
    address: str,
    http: str | None,
    security: ServerSecurity,
    command_started: float,
    stop: asyncio.Event,
    stay: bool = False,
) -> bool:
    """Returns whether the run is finished. With `stay`, it then hands out the last policy until it is stopped."""
    server, bound, gate = listen(address, "trainer", security)
    loop = asyncio.get_running_loop()
    service: TrainerService | None = None

    def status() -> GetStatusResponse:
        # Taken on the loop, so that the counts are of one moment and add up.
        return asyncio.run_coroutine_threadsafe(service.status(), loop).result(10) if service else GetStatusResponse()

    with contextlib.ExitStack() as stack:
        if http:
            probes = Address.parse(http, listening=True)
            registry = status_registry(status)
            registry.register(gate.records.registry)
            stack.enter_context(serve_probes(probes, lambda: bool(service) and not stop.is_set(), registry))
        trainer = Trainer(game, config, stack.enter_context(contextlib.closing(RunDir(path))), command_started)
        service = TrainerService(trainer)
        add_TrainerServiceServicer_to_server(service, server)
        await server.start()
        log.info("trainer listening on %s; %s", bound, game)
        log.info("%s", config.describe_rewards())
        try:
            await trainer.train(stop)
            log.info("%s at step %s", "finished" if trainer.finished else "checkpointed", f"{trainer.progress.steps:,}")
            if trainer.finished:
                await (stop.wait() if stay else _say_farewell(trainer, stop))
        finally:
            await server.stop(grace=2)
    return trainer.finished
