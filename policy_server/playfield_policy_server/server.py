"""A policy server's life: load, become ready, serve, drain."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from playfield.rpc.channels import Connection
from playfield.rpc.listening import listen
from playfield.rpc.probes import serve_probes
from playfield.rpc.security import Address, ClientSecurity, ServerSecurity
from playfield.tasks import first_of
from playfield.v1.policy_pb2_grpc import add_PolicyServiceServicer_to_server
from playfield_policy_server.api.open_inference import OpenInferenceService
from playfield_policy_server.api.policy import PolicyService
from playfield_policy_server.api.reflection import add_reflection
from playfield_policy_server.play.recording import Training
from playfield_policy_server.replica import Replica
from playfield_policy_server.settings import ServeSettings
from playfield_policy_server.sources.files import FileSource
from playfield_policy_server.sources.trainer import TrainerSource

log = logging.getLogger(__name__)

_SERVICE = "playfield.v1.PolicyService"
_FINISH_SECONDS, _HURRIED_SECONDS = 20.0, 1.0

Door = Callable[["PolicyServer"], contextlib.AbstractAsyncContextManager[object]]
"""Another listener for the same services. It is open while gRPC's is."""


class PolicyServer:
    """Serves a path, or follows the trainer at an address."""

    def __init__(
        self,
        source: Path | str,
        settings: ServeSettings,
        security: ServerSecurity,
        to_trainer: ClientSecurity,
        doors: Sequence[Door] = (),
    ) -> None:
        self._settings, self.security, self._doors = settings, security, doors
        age_ms = int(settings.max_age_seconds * 1000)
        self._server, self.address, self.gate = listen(
            settings.listen, "policy", security, [("grpc.max_connection_age_ms", age_ms)], settings.request_megabytes
        )
        self.replica = replica = Replica(settings.replica or f"{socket.gethostname()}:{self.address.port}", settings)
        replica.metrics.registry.register(self.gate.records.registry)
        replica.metrics.usage.following = not isinstance(source, Path)
        self.gate.records.observers.append(replica.metrics.usage.observe)
        self._hurry, self._started = asyncio.Event(), False
        self._to_trainer: Connection | None = None
        self._source: FileSource | TrainerSource
        if isinstance(source, Path):
            self._source, training = FileSource(source, settings, replica.store, replica.metrics), None
        else:
            watch = Connection(source, "trainer", to_trainer, pings=False)
            self._source = TrainerSource(watch, replica.store, replica.metrics)
            connection = self._to_trainer = Connection(source, "trainer", to_trainer)
            open_to_all = self.address.is_loopback and not self.gate.guarded
            training = Training(connection, replica.store, to_trainer, open_to_all)
        self._health: Any = health.aio.HealthServicer()
        self.policy_service, self.inference_service = PolicyService(replica, training), OpenInferenceService(replica)
        add_PolicyServiceServicer_to_server(self.policy_service, self._server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        self._server.add_generic_rpc_handlers([self.inference_service.handler()])
        add_reflection(self._server, self.inference_service.methods())

    @contextlib.asynccontextmanager
    async def running(self, deployed: bool = False) -> AsyncIterator[asyncio.Task[None]]:
        """Yields the task that keeps the policies current. It ends only by raising.

        A server that is not `deployed` works for this program alone: it needs a policy now, and uses no canary.
        """
        http = self._settings.http and Address.parse(self._settings.http, listening=True)
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(self.replica.close)
            stack.callback(self._source.close)
            if self._to_trainer:
                stack.push_async_callback(self._to_trainer.close)
            await self._health.set("liveness", health_pb2.HealthCheckResponse.SERVING)
            await self._report_health()
            if http:
                stack.enter_context(serve_probes(http, lambda: self.replica.ready, self.replica.metrics.registry))
            await self._source.start(deployed)
            self._started = True
            await self._report_health()
            for door in self._doors:
                await stack.enter_async_context(door(self))
            await self._server.start()
            stack.push_async_callback(self._finish)
            log.info("policy server listening on %s", self.address)
            tasks = asyncio.create_task(self._source.run()), asyncio.create_task(self._become_ready())
            try:
                yield tasks[0]
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)

    async def serve(self, stop: asyncio.Event, hurry: asyncio.Event) -> None:
        """After `stop`, fails readiness but goes on answering until balancers have noticed, or until `hurry`."""
        self._hurry = hurry
        await first_of(self._serve(stop), self._stopped_while_starting(stop))

    async def _stopped_while_starting(self, stop: asyncio.Event) -> None:
        await stop.wait()
        if self._started:
            await asyncio.Future()

    async def _serve(self, stop: asyncio.Event) -> None:
        async with self.running(deployed=True) as source:
            await first_of(asyncio.shield(source), stop.wait())
            self.replica.draining = True
            await self._report_health()
            log.info("draining")
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._hurry.wait(), self._settings.drain_seconds)

    async def _become_ready(self) -> None:
        await self.replica.store.loaded.wait()
        await self._report_health()

    async def _report_health(self) -> None:
        status = health_pb2.HealthCheckResponse
        for service in ("", _SERVICE):
            await self._health.set(service, status.SERVING if self.replica.ready else status.NOT_SERVING)

    async def _finish(self) -> None:
        """Takes no new calls, and answers those it has. gRPC's own grace would also wait on every health watch."""
        closing = asyncio.create_task(self._server.stop(_FINISH_SECONDS))
        await first_of(asyncio.shield(closing), self._all_answered(), self._out_of_patience())
        await self._server.stop(0.5)
        with contextlib.suppress(grpc.aio.BaseError):
            await closing

    async def _all_answered(self) -> None:
        while self.replica.in_flight or self.replica.streams.open:
            self.replica.streams.end_all()
            await asyncio.sleep(0.01)

    async def _out_of_patience(self) -> None:
        await self._hurry.wait()
        await asyncio.sleep(_HURRIED_SECONDS)
