"""Takes each gRPC call through the gate, and turns errors into statuses."""

import asyncio
import functools
import inspect
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import grpc

from playfield.errors import InvalidArgument, PlayfieldError, Unauthenticated, printable
from playfield.rpc.budget import Account, current_account
from playfield.rpc.callers import CALL_BYTES, Caller
from playfield.rpc.gate import Gate
from playfield.rpc.messages import TINY_BYTES, Reader
from playfield.rpc.visits import Visit

log = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[Any, Any]
S = TypeVar("S")
Request = TypeVar("Request")
Reply = TypeVar("Reply")

_REFUSAL_SECONDS = 0.05
# A byte can take three in the header, and nginx counts a replica as failed if its headers pass 4 KiB.
_STATUS_BYTES = 800
# A reply that waits is held as a message, as bytes, and by gRPC.
_REPLY_COPIES = 3


def status_text(message: str) -> str:
    """Messages quote the caller's input, whatever that holds."""
    return printable(message[:_STATUS_BYTES]).encode()[:_STATUS_BYTES].decode(errors="ignore")


def status_of(error: Exception, method: str) -> tuple[grpc.StatusCode, str]:
    if isinstance(error, PlayfieldError):
        return grpc.StatusCode[error.status], status_text(str(error))
    if isinstance(error, MemoryError):
        return grpc.StatusCode.UNAVAILABLE, "overloaded: out of memory; retry with backoff"
    log.error("%s failed", method, exc_info=error)
    return grpc.StatusCode.INTERNAL, "internal error; the server's log has the cause"


def _forget_frames(error: BaseException, ended: object = None) -> None:
    """They make a cycle, which would keep the request and gRPC's buffers until the next full collection."""
    error.__traceback__ = error.__context__ = None


def _this_task() -> asyncio.Task[Any]:
    """It outlasts our handler: it ends only once gRPC has sent the last reply."""
    task = asyncio.current_task()
    assert task
    return task


def answers(
    method: Callable[[S, Request, Context], Awaitable[Reply]],
) -> Callable[[S, Request, Context], Coroutine[Any, Any, Reply]]:
    """Makes a servicer method answer our errors with their status, and keep the text of any other to itself."""

    @functools.wraps(method)
    async def handler(self: S, request: Request, context: Context) -> Reply:
        try:
            try:
                return await method(self, request, context)
            except grpc.aio.BaseError:
                raise
            except Exception as error:
                code, details = status_of(error, method.__name__)
                _forget_frames(error)
            return await context.abort(code, details)
        except grpc.aio.AbortError as abort:
            _this_task().add_done_callback(functools.partial(_forget_frames, abort))
            raise

    return handler


def _certified_name(context: Context) -> str:
    """The common name in the client's certificate, or else its first other name."""
    properties: Any = context.auth_context()
    names = [*properties.get("x509_common_name", ()), *properties.get("x509_subject_alternative_name", ())]
    return printable(names[0].decode(errors="replace")[:200]) if names else ""


class _Call:
    """Stands in for gRPC's context, and keeps the account of what passes through it."""

    def __init__(self, context: Context, method: "_Method", gate: Gate) -> None:
        self._context, self._method, self._gate = context, method, gate
        self.peer_name = context.peer()
        self.caller: Caller = gate.callers.find(self.peer_name)
        self.caller.heard(0)
        self.caller.keep(CALL_BYTES)
        self._kept = CALL_BYTES
        self._visit: Visit | None = None
        self._has_request = False
        self.account = Account(gate.budget, self.caller)
        _this_task().add_done_callback(self._close)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def admit(self, visit: Visit) -> None:
        self.caller.trusted = True
        self._visit, self.account = visit, self._gate.account(visit, self.caller)
        current_account.set(self.account)

    def _close(self, task: object) -> None:
        self.account.settle()
        self.account.keep(0)
        self._hold(0)

    async def read(self) -> Any:
        self.account.settle()
        data = await self._context.read()
        if not isinstance(data, bytes):
            if self._visit and not self._has_request:
                # gRPC refuses a message that is too large by itself, and this is all that we see of it.
                self._gate.records.refused("incomplete")
            return data
        self._has_request = True
        if self._visit and self._visit.began is None:
            self._visit.begin()
        self.caller.heard(len(data))
        self._gate.callers.glance()
        return await self._method.reader.read(data, self.account)

    async def requests(self) -> AsyncIterator[Any]:
        while request := await self.read():
            yield request

    def pack(self, reply: object) -> bytes:
        """The request is done with, and the reply is the connection's to hold until it is read."""
        data: bytes = self._method.handler.response_serializer(reply)
        self.account.settle()
        self._hold(CALL_BYTES + _REPLY_COPIES * len(data))
        if self._visit and self._visit.began is not None:
            self._visit.end()
        return data

    def _hold(self, size: int) -> None:
        self.caller.kept += size - self._kept
        self._kept = size

    async def write(self, reply: object) -> None:
        await self._context.write(self.pack(reply))
        self._hold(CALL_BYTES)


class _Method:
    def __init__(self, path: str, handler: Any, gate: Gate) -> None:
        self.handler, self._gate = handler, gate
        self._name = path.rpartition("/")[2]
        self._open_to_all = path.startswith("/grpc.health.v1.Health/")
        # Health, reflection and watches take only names, and hold them for as long as the caller likes.
        takes_little = path.startswith("/grpc.") or handler.unary_stream
        self.reader = Reader(handler.request_deserializer, TINY_BYTES if takes_little else gate.most_bytes)
        self._behaviour = handler.unary_unary or handler.unary_stream or handler.stream_unary or handler.stream_stream
        self._yields = inspect.isasyncgenfunction(self._behaviour)

    @answers
    async def answer(self, requests: object, context: Context) -> bytes | None:
        try:
            call = _Call(context, self, self._gate)
        except PlayfieldError as error:
            self._gate.records.refused(error.reason)
            raise
        if self._open_to_all:
            return await self._run(call)
        if call.caller.certified is None:
            call.caller.certified = _certified_name(context) if self._gate.credentials.tls else ""
        headers, stream = dict(context.invocation_metadata() or ()), self.handler.response_streaming
        try:
            with self._gate.visit(
                self._name, call.peer_name, headers, stream=stream, certified=call.caller.certified
            ) as visit:
                call.admit(visit)
                return await self._run(call)
        except Unauthenticated:
            # gRPC resets a stream that is refused before its request has ended, and HAProxy then loses the status.
            await asyncio.sleep(_REFUSAL_SECONDS)
            raise

    async def _run(self, call: _Call) -> bytes | None:
        request = call.requests() if self.handler.request_streaming else await _only_request(call)
        if not self._yields:
            reply = await self._behaviour(request, call)
            return None if self.handler.response_streaming else call.pack(reply)
        async for reply in self._behaviour(request, call):
            await call.write(reply)
        return None


async def _only_request(call: _Call) -> Any:
    if request := await call.read():
        return request
    # An upload that was cancelled, or too large, also ends like this. Its cancellation is about to arrive.
    await asyncio.sleep(_REFUSAL_SECONDS)
    raise InvalidArgument("expected a request, got none")


class Interceptor(grpc.aio.ServerInterceptor):
    """Puts our own handler around each method, whoever wrote it."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._handlers: dict[str, Any] = {}

    async def intercept_service(self, continuation: Any, details: grpc.HandlerCallDetails) -> Any:
        self._gate.callers.glance()
        path = details.method
        if path not in self._handlers:
            handler = await continuation(details)
            if not handler:
                self._gate.records.refused("unknown_method")
                return None
            self._handlers[path] = self._around(_Method(path, handler, self._gate))
        return self._handlers[path]

    def _around(self, method: _Method) -> Any:
        # As a stream of requests, so that a call is counted from before its upload.
        if method.handler.response_streaming:
            return grpc.stream_stream_rpc_method_handler(method.answer)
        return grpc.stream_unary_rpc_method_handler(method.answer)
