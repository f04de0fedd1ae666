"""Takes each web call through the gate, and keeps the account of the memory that it holds, as for gRPC."""

import asyncio
import contextlib
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from aiohttp import web
from google.protobuf.message import Message

from playfield.errors import InvalidArgument, printable
from playfield.rpc import sockets
from playfield.rpc.budget import MIB, current_account
from playfield.rpc.callers import CALL_BYTES, Caller
from playfield.rpc.gate import Gate
from playfield.rpc.messages import Reader
from playfield.rpc.visits import Visit
from playfield_policy_server.web.messages import load_object, to_json, to_wire
from playfield_policy_server.web.refusals import TooLarge
from playfield_policy_server.web.sockets import Socket

_BODY_SILENCE_SECONDS = 20.0
_EITHER_HEADER = zlib.MAX_WBITS | 32
_REPLY_COPIES = 2


def _certified_name(request: web.Request) -> str:
    """The common name in the client's certificate, or else its first other name."""
    certificate = request.get_extra_info("peercert") or {}
    names = [value for part in certificate.get("subject", ()) for key, value in part if key == "commonName"]
    names += [value for _, value in certificate.get("subjectAltName", ())]
    return printable(names[0][:200]) if names else ""


class Call:
    def __init__(self, calls: "Calls", request: web.Request, caller: Caller, visit: Visit) -> None:
        self.visit, self.request = visit, request
        self._calls, self._caller = calls, caller
        self.account = calls.gate.account(visit, caller)

    def heard(self, size: int) -> None:
        self._caller.heard(size)
        self._calls.gate.callers.glance()

    async def body(self) -> bytes:
        request, most = self.request, self._calls.gate.most_bytes
        if (request.content_length or 0) > most:
            raise TooLarge(most)
        body = bytearray()
        while chunk := await self._next_chunk():
            body += chunk
            if len(body) > most:
                raise TooLarge(most)
        self.heard(len(body))
        self.account.charge(len(body))
        encoding = request.headers.get("Content-Encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "deflate"):
            raise InvalidArgument(f"Content-Encoding: expected gzip, deflate or none, got {encoding[:40]}")
        return bytes(body) if encoding == "identity" else await self._inflate(bytes(body), most)

    async def _next_chunk(self) -> bytes:
        try:
            async with asyncio.timeout(_BODY_SILENCE_SECONDS):
                return await self.request.content.readany()
        except TimeoutError:
            raise InvalidArgument(f"expected the rest of the body within {_BODY_SILENCE_SECONDS:g} s") from None

    async def _inflate(self, data: bytes, most: int) -> bytes:
        inflater, body = zlib.decompressobj(_EITHER_HEADER), bytearray()
        with contextlib.suppress(zlib.error):
            while part := inflater.decompress(data, MIB):
                data = inflater.unconsumed_tail
                body += part
                if len(body) > most:
                    raise TooLarge(most)
                self.account.charge(len(part))
                await asyncio.sleep(0)
        if not inflater.eof:
            raise InvalidArgument("expected a body that its Content-Encoding describes, got a corrupt one")
        return bytes(body)

    async def parse(self, data: bytes, kind: type[Message]) -> Any:
        """Of protobuf's bytes."""
        return await self._calls.reader(kind).read(data, self.account)

    @contextlib.contextmanager
    def replying(self, size: int) -> Iterator[None]:
        """The request is done with, and the reply is the connection's to hold until it is read."""
        self.account.settle()
        self.visit.end()
        self._caller.kept += _REPLY_COPIES * size
        try:
            yield
        finally:
            self._caller.kept -= _REPLY_COPIES * size


class Stream:
    """Stands in for a gRPC stream's context. Each request is JSON or protobuf's bytes, and its reply is the same."""

    def __init__(self, call: Call, socket: Socket, kind: type[Message]) -> None:
        self._call, self._socket, self._kind = call, socket, kind
        self._encode: Callable[[Any], str | bytes] = to_json

    def invocation_metadata(self) -> Mapping[str, Any]:
        return self._call.visit.headers

    async def read(self) -> Any:
        message = await self._socket.next_message()
        if message is None:
            return None
        self._call.visit.begin()
        data = message.encode() if isinstance(message, str) else message
        self._call.heard(len(data))
        if isinstance(message, str):
            data, self._encode = to_wire(load_object(data), self._kind), to_json
        else:
            self._encode = lambda reply: reply.SerializeToString()
        return await self._call.parse(data, self._kind)

    async def write(self, reply: Message) -> None:
        message = self._encode(reply)
        with self._call.replying(len(message)):
            await self._socket.send_message(message)


class Calls:
    def __init__(self, gate: Gate, port: int) -> None:
        self.gate = gate
        gate.callers.watch(port)
        self._readers: dict[type[Message], Reader] = {}

    def reader(self, kind: type[Message]) -> Reader:
        if kind not in self._readers:
            self._readers[kind] = Reader(kind.FromString, self.gate.most_bytes)
        return self._readers[kind]

    @contextlib.contextmanager
    def admit(
        self, method: str, request: web.Request, headers: Mapping[str, str], *, stream: bool = False
    ) -> Iterator[Call]:
        try:
            peer = sockets.peer_of(request.get_extra_info("socket"))
        except (OSError, AttributeError):
            raise ConnectionResetError from None
        caller = self.gate.callers.find(peer)
        caller.heard(sum(len(name) + len(value) + 4 for name, value in request.raw_headers))
        with self.gate.visit(method, peer, headers, stream=stream, certified=_certified_name(request)) as visit:
            caller.keep(CALL_BYTES)
            caller.trusted = True
            call = Call(self, request, caller, visit)
            outer = current_account.set(call.account)
            try:
                yield call
            finally:
                current_account.reset(outer)
                call.account.settle()
                call.account.keep(0)
                caller.keep(-CALL_BYTES)
