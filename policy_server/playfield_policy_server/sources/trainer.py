"""Keeps the store in step with a live trainer. While it is away, the last policy goes on serving."""

import asyncio
import contextlib
import hashlib
import logging
from typing import Any

import grpc

from playfield.errors import InvalidArgument, Unavailable
from playfield.rpc.channels import Connection
from playfield.rpc.retry import Outage
from playfield.spec import Version
from playfield.threads import Lane
from playfield.v1.trainer_pb2 import WatchPoliciesRequest
from playfield.v1.trainer_pb2_grpc import TrainerServiceStub
from playfield_policy_server.inference.model import load_model, read_spec
from playfield_policy_server.metrics import Metrics
from playfield_policy_server.sources.store import Policy, Refusal, Store

log = logging.getLogger(__name__)

# The trainer sends a heartbeat every second. But on a slow link one piece of a policy can take longer than this, so
# the wait triples each time that it runs out.
_SILENCE_SECONDS, _LONGEST_SILENCE_SECONDS = 10.0, 270.0


class TrainerSource:
    def __init__(self, connection: Connection, store: Store, metrics: Metrics) -> None:
        self._connection = connection
        self._store, self._metrics = store, metrics
        self._outage = Outage()
        self._loads = Lane(1, "loading")
        self._patience = _SILENCE_SECONDS

    async def start(self, deployed: bool = False) -> None:
        """Services start in any order, so the trainer need not be there yet."""

    def close(self) -> None:
        self._loads.close()

    async def run(self) -> None:
        try:
            while True:
                try:
                    await self._watch()
                except grpc.aio.AioRpcError as failure:
                    error = self._connection.error(failure)
                    # A wrong token or address is worth stopping for only while there is nothing to serve.
                    if not isinstance(error, Unavailable) and not self._store.policies:
                        raise error from None
                    await self._outage.wait(error)
                except Unavailable as error:
                    await self._outage.wait(error)
                except TimeoutError:
                    self._patience = min(3 * self._patience, _LONGEST_SILENCE_SECONDS)
                    await self._outage.wait(Unavailable(f"the trainer at {self._connection.address} is silent"))
                else:
                    await self._outage.wait(Unavailable(f"the trainer at {self._connection.address} has stopped"))
        finally:
            await self._connection.close()

    async def _watch(self) -> None:
        stub = TrainerServiceStub(self._connection.channel)
        call: Any = stub.WatchPolicies(WatchPoliciesRequest(), metadata=self._connection.metadata)
        chunks = []
        try:
            while message := await self._next(call):
                self._outage.end()
                if data := message.data:
                    chunks.append(data)
                if message.sha256:
                    await self._adopt(b"".join(chunks), message.sha256)
                    chunks.clear()
                if message.finished and self._store.policies:
                    self._store.finished = self._store.policy("").current.spec.version
        finally:
            call.cancel()

    async def _next(self, call: Any) -> Any:
        async with asyncio.timeout(self._patience):
            return await call.read()

    async def _adopt(self, data: bytes, digest: bytes) -> None:
        """Raises Unavailable if the policy must be fetched again."""
        if hashlib.sha256(data).digest() != digest:
            self._metrics.load_failures.inc()
            log.warning("the trainer's policy was damaged on the way, and is fetched again")
            raise Unavailable(f"the policy from the trainer at {self._connection.address} arrives damaged")
        try:
            model = await self._loads.run(lambda: load_model(data))
        except InvalidArgument as error:
            self._metrics.load_failures.inc()
            log.warning("cannot use the trainer's policy: %s", error)
            self._store.refuse(Refusal(_version_of(data), str(error)))
            return
        if not self._store.policies:
            log.info("serving %s from the trainer", model.name)
        self._store.replace({model.name: Policy(model)})


def _version_of(data: bytes) -> Version | None:
    with contextlib.suppress(InvalidArgument):
        return read_spec(data).version
    return None
