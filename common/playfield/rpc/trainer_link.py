"""A client's side of the trainer's service. While the trainer is unreachable, every call waits for it."""

import contextlib
import itertools
import socket
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import grpc

from playfield.data.rollout import PROTOCOL
from playfield.errors import PlayfieldError, Unavailable
from playfield.rpc.channels import Connection
from playfield.rpc.retry import Outage
from playfield.spec import Version
from playfield.v1 import trainer_pb2 as pb
from playfield.v1.trainer_pb2_grpc import TrainerServiceStub

_CALL_SECONDS = 60.0


class RunFinished(Exception):
    """The trainer says that the run is over."""


class TrainerLink:
    """After `join`, any call may raise NotFound, which means join again, or RunFinished."""

    def __init__(self, connection: Connection, finished: Callable[[], Awaitable[Version | None]] | None = None) -> None:
        """`finished` asks a policy server, which still knows that a run is over when its trainer has left."""
        self._connection, self._finished = connection, finished
        self._played: Version | None = None
        self._outage = Outage()

    async def join(self) -> pb.JoinResponse:
        joined: pb.JoinResponse = await self._call(
            "Join", pb.JoinRequest(protocol=PROTOCOL, label=socket.gethostname())
        )
        self._id, self._sequence = joined.client_id, itertools.count(1)
        return joined

    async def permit(self, group: int, rollouts: int) -> Version:
        request = pb.AcquirePermitRequest(client_id=self._id, group=group, rollouts=rollouts)
        while True:
            reply = await self._call("AcquirePermit", request)
            if reply.HasField("min_version"):
                self._played = Version.from_proto(reply.min_version)
                return self._played

    async def submit(self, group: int, rollouts: Sequence[pb.Rollout], seconds: pb.StageSeconds | None = None) -> None:
        request = pb.SubmitRolloutsRequest(
            client_id=self._id, sequence=next(self._sequence), group=group, rollouts=rollouts, seconds=seconds
        )
        await self._call("SubmitRollouts", request)

    async def _has_finished_meanwhile(self) -> bool:
        if self._finished and self._played:
            with contextlib.suppress(PlayfieldError):
                last = await self._finished()
                return bool(last and last.reaches(self._played))
        return False

    async def _call(self, name: str, request: object) -> Any:
        async def attempt() -> Any:
            # The channel is replaced with its certificates.
            method = getattr(TrainerServiceStub(self._connection.channel), name)
            try:
                return await method(request, metadata=self._connection.metadata, timeout=_CALL_SECONDS)
            except grpc.aio.AioRpcError as failure:
                error = self._connection.error(failure)
            if isinstance(error, Unavailable) and await self._has_finished_meanwhile():
                raise RunFinished
            raise error

        reply = await self._outage.outlast(attempt)
        if getattr(reply, "finished", False):
            raise RunFinished
        return reply
