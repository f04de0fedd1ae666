"""The client's view of its policy servers: whose turn it is, who is down, and when to try again."""

import asyncio
import contextlib
import itertools
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import grpc

from playfield.errors import Unavailable
from playfield.rpc.channels import Connection, Renewed, claim_grpc
from playfield.rpc.security import ClientSecurity
from playfield.v1 import policy_pb2 as pb
from playfield.v1.policy_pb2_grpc import PolicyServiceStub

if TYPE_CHECKING:
    from playfield.v1.policy_pb2_grpc import PolicyServiceAsyncStub

T = TypeVar("T")

_SHUN_SECONDS = 1.0
# A balancer picks a replica when a stream opens. Short-lived streams give a new replica its share.
_STREAM_SECONDS = 2.0
_PROMPT_SECONDS = 0.25


class Stream:
    """Requests and replies, one at a time.

    Traefik holds back the error that ends a stream until the client writes again or closes its side. So when a reply
    is late we close ours. The reply still comes, but it is the stream's last.
    """

    def __init__(self, call: Any) -> None:
        self._call, self._answered = call, False
        self._closing: asyncio.Task[None] | None = None

    @property
    def is_spent(self) -> bool:
        return bool(self._closing)

    def has_ended(self) -> bool:
        return bool(self._closing or self._call.done())

    def cancel(self) -> None:
        self._call.cancel()

    async def exchange(self, request: object, may_close: bool = True) -> Any:
        """However the stream ends, that comes out as the error of its status."""
        timer = None
        try:
            await self._call.write(request)
            if may_close and self._answered:
                timer = asyncio.get_running_loop().call_later(_PROMPT_SECONDS, self._close)
            if reply := await self._call.read():
                self._answered = True
                return reply
        except (asyncio.InvalidStateError, grpc.aio.AioRpcError):
            pass
        finally:
            if timer:
                timer.cancel()
        code, details = await self._call.code(), await self._call.details()
        raise grpc.aio.AioRpcError(code, grpc.aio.Metadata(), grpc.aio.Metadata(), details)

    def _close(self) -> None:
        async def close() -> None:
            with contextlib.suppress(grpc.aio.BaseError):
                await self._call.done_writing()

        self._closing = asyncio.create_task(close())


class Endpoint:
    """One address: a replica, a balancer, or a DNS name that gRPC itself spreads calls over."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._channel, self._stub = connection.channel, PolicyServiceStub(connection.channel)
        self.shunned_until = 0.0
        self._idle: list[tuple[Stream, float]] = []

    @property
    def stub(self) -> "PolicyServiceAsyncStub":
        if self._channel is not self.connection.channel:
            self._channel, self._stub = self.connection.channel, PolicyServiceStub(self.connection.channel)
        return self._stub

    def is_down(self, now: float) -> bool:
        """One that has failed stays out of the rotation until gRPC has a working connection to it again."""
        if self.shunned_until and now > self.shunned_until and self.connection.is_up():
            self.shunned_until = 0.0
        return bool(self.shunned_until)

    async def act_on_stream(self, request: pb.ActRequest) -> pb.ActResponse:
        now = time.monotonic()
        while self._idle and (self._idle[0][1] < now or self._idle[0][0].has_ended()):
            self._idle.pop(0)[0].cancel()
        if self._idle:
            stream, expiry = self._idle.pop(0)
        else:
            stream = Stream(self.stub.ActStream(metadata=self.connection.metadata))
            expiry = now + _STREAM_SECONDS * random.uniform(0.5, 1)
        try:
            reply: pb.ActResponse = await stream.exchange(request)
        except BaseException:
            stream.cancel()
            raise
        self._idle.append((stream, expiry))
        return reply


class Replicas:
    def __init__(
        self, addresses: str | Sequence[str], security: ClientSecurity, token: str | None, retries: int
    ) -> None:
        self._retries = retries
        listed = addresses.strip(", ").split(",") if isinstance(addresses, str) else addresses or [""]
        self._endpoints = [Endpoint(Connection(address, "policy", security, token)) for address in listed]
        self._turns = itertools.count(random.randrange(len(self._endpoints)))

    def _next(self) -> Endpoint:
        now = time.monotonic()
        usable = [endpoint for endpoint in self._endpoints if not endpoint.is_down(now)] or self._endpoints
        return usable[next(self._turns) % len(usable)]

    async def call(
        self,
        send: Callable[[Endpoint, int], Awaitable[T]],
        timeout: float,
        patience: float = 1.0,
        first: Endpoint | None = None,
    ) -> T:
        """Calls `send(endpoint, attempt)` until one succeeds, or fails in a way that a retry cannot mend.

        A frozen replica gives no error, so an attempt is given up after `patience` seconds. That triples each time it
        runs out, so a call that is merely slow does finish.
        """
        claim_grpc()
        deadline, retries = time.monotonic() + timeout, self._retries
        for attempt in itertools.count():
            endpoint = first if first and not attempt else self._next()
            # Each address gets one try at once. The retries come after that, with waits that double from 20 ms.
            retry = attempt + 2 - len(self._endpoints)
            last = retry > retries
            allowed = min(timeout if last else patience, deadline - time.monotonic())
            try:
                async with asyncio.timeout(allowed):
                    return await send(endpoint, attempt)
            except grpc.aio.AioRpcError as failure:
                error = endpoint.connection.error(failure)
                if not isinstance(error, Unavailable):
                    raise error from None
                if last and isinstance(error, Renewed) and retries == self._retries:
                    # The replica is not at fault, so even a caller that wants no retries gets this one.
                    retries, last = retries + 1, False
                rest = _SHUN_SECONDS if not endpoint.connection.is_up() else 0.0
            except TimeoutError:
                error = Unavailable(
                    f"the policy server at {endpoint.connection.address} did not answer within {timeout:g} s"
                )
                # Long enough for gRPC's pings to find out whether it is frozen.
                patience, rest = 3 * patience, 5 * _SHUN_SECONDS
            if rest:
                endpoint.shunned_until = time.monotonic() + rest
            pause = min(0.01 * 2**retry, 2.0) * random.uniform(0.5, 1) if retry > 0 else 0.0
            if last or time.monotonic() + pause + 0.001 >= deadline:
                break
            await asyncio.sleep(pause)
        raise error

    async def close(self) -> None:
        for endpoint in self._endpoints:
            await endpoint.connection.close()
        # The streams just cancelled still report back, and gRPC logs an error if this loop has closed by then.
        await asyncio.sleep(0.01)
