"""Keeps the store in step with a live trainer. While it is away, the last policy goes on serving."""

import asyncio
import hashlib
import logging
from typing import Any

import grpc

from playfield.errors import InvalidArgument, Unavailable
from playfield.rpc.channels import Connection
from playfield.rpc.retry import Outage
from playfield.v1.trainer_pb2 import WatchPoliciesRequest
from playfield.v1.trainer_pb2_grpc import TrainerServiceStub
from playfield_policy_server.inference.model import load_model
from playfield_policy_server.metrics import Metrics
from playfield_policy_server.sources.store import Policy, Store

log = logging.getLogger(__name__)

# The trainer sends a heartbeat every second.
_SILENCE_SECONDS = 10.0


class TrainerSource:
    def __init__(self, connection: Connection, store: Store, metrics: Metrics) -> None:
        self._connection = connection
        self._store, self._metrics = store, metrics
        self._outage = Outage()

    async def start(self) -> None:
        """Services start in any order, so the trainer need not be there yet."""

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
                except TimeoutError:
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
            while message := await asyncio.wait_for(call.read(), _SILENCE_SECONDS):
                self._outage.end()
                if data := message.data:
                    chunks.append(data)
                if message.sha256:
                    await self._adopt(b"".join(chunks), message.sha256)
                    chunks.clear()
        finally:
            call.cancel()

    async def _adopt(self, data: bytes, digest: bytes) -> None:
        try:
            if hashlib.sha256(data).digest() != digest:
                raise InvalidArgument("it was damaged on the way")
            model = await asyncio.to_thread(load_model, data)
        except InvalidArgument as error:
            self._metrics.load_failures.inc()
            log.warning("cannot use the trainer's policy: %s", error)
            return
        if not self._store.policies:
            log.info("serving %s from the trainer", model.name)
        self._store.replace({model.name: Policy(model)})
