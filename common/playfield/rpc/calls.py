"""What every call to a server goes through: the token, the budget, and errors turned into statuses."""

import asyncio
import functools
import hmac
import inspect
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, NoReturn, TypeVar

import grpc

from playfield.errors import InvalidArgument, PlayfieldError, Unauthenticated, printable
from playfield.rpc.budget import Account, Budget, current_account
from playfield.rpc.callers import CALL_BYTES, Callers
from playfield.rpc.messages import TINY_BYTES, Reader
from playfield.rpc.security import Service, token_variable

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


def _status_of(error: Exception, method: str) -> tuple[grpc.StatusCode, str]:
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
                code, details = _status_of(error, method.__name__)
                _forget_frames(error)
            return await context.abort(code, details)
        except grpc.aio.AbortError as abort:
            _this_task().add_done_callback(functools.partial(_forget_frames, abort))
            raise

    return handler


def is_token(offered: object, token: str) -> bool:
    return isinstance(offered, str) and hmac.compare_digest(offered.encode(errors="replace"), token.encode())


class _Call:
    """Stands in for gRPC's context, and keeps the account of what passes through it."""

    def __init__(self, context: Context, method: "_Method", callers: Callers, budget: Budget) -> None:
        self._context, self._method, self._callers = context, method, callers
        self._caller = callers.find(context.peer())
        self._caller.heard(0)
        self._kept = 0
        self.account = Account(budget, self._caller)
        _this_task().add_done_callback(self._close)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def open(self, trusted: bool) -> None:
        self._caller.trusted |= trusted
        self._caller.keep(CALL_BYTES)
        self._kept = CALL_BYTES
        current_account.set(self.account)

    def _close(self, task: object) -> None:
        self.account.settle()
        self.account.keep(0)
        self._hold(0)

    async def read(self) -> Any:
        self.account.settle()
        data = await self._context.read()
        if not isinstance(data, bytes):
            return data
        self._caller.heard(len(data))
        self._callers.glance()
        return await self._method.reader.read(data, self.account)

    async def requests(self) -> AsyncIterator[Any]:
        while request := await self.read():
            yield request

    def pack(self, reply: object) -> bytes:
        """The request is done with, and the reply is the connection's to hold until it is read."""
        data: bytes = self._method.handler.response_serializer(reply)
        self.account.settle()
        self._hold(CALL_BYTES + _REPLY_COPIES * len(data))
        return data

    def _hold(self, size: int) -> None:
        self._caller.kept += size - self._kept
        self._kept = size

    async def write(self, reply: object) -> None:
        await self._context.write(self.pack(reply))
        self._hold(CALL_BYTES)


class _Method:
    def __init__(self, name: str, handler: Any, most_bytes: int) -> None:
        self.handler = handler
        # Health, reflection and watches take only names, and hold them for as long as the caller likes.
        takes_little = name.startswith("/grpc.") or handler.unary_stream
        self.reader = Reader(handler.request_deserializer, TINY_BYTES if takes_little else most_bytes)
        self._behaviour = handler.unary_unary or handler.unary_stream or handler.stream_unary or handler.stream_stream
        self._yields = inspect.isasyncgenfunction(self._behaviour)

    @answers
    async def answer(self, trusted: bool, call: Any) -> bytes | None:
        call.open(trusted)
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


class Gate(grpc.aio.ServerInterceptor):
    """Puts our own handler around each method, whoever wrote it."""

    def __init__(self, service: Service, token: str | None, memory: int, most_bytes: int) -> None:
        """`memory` is three fifths for the requests in progress, and the rest for all else that connections hold."""
        self._service, self._token, self._most_bytes = service, token, most_bytes
        self._budget = Budget(memory * 3 // 5)
        self.callers = Callers(memory * 2 // 5, guarded=bool(token))
        self._handlers: dict[str, Any] = {}
        # On the wire every call is a two-way stream, so this one handler refuses all four shapes.
        self._refusal: Any = grpc.stream_stream_rpc_method_handler(self._refuse)

    async def intercept_service(self, continuation: Any, details: grpc.HandlerCallDetails) -> Any:
        self.callers.glance()
        name = details.method
        open_to_all = name.startswith("/grpc.health.v1.Health/")
        if not (open_to_all or self._has_token(details)):
            return self._refusal
        if name not in self._handlers and (handler := await continuation(details)):
            self._handlers[name] = self._around(_Method(name, handler, self._most_bytes), trusted=not open_to_all)
        return self._handlers.get(name)

    def _has_token(self, details: grpc.HandlerCallDetails) -> bool:
        if not self._token:
            return True
        scheme, _, offered = str(dict(details.invocation_metadata or ()).get("authorization")).partition(" ")
        return scheme.lower() == "bearer" and is_token(offered, self._token)

    def _around(self, method: _Method, trusted: bool) -> Any:
        async def handle(requests: object, context: Context) -> Any:
            call: Any = _Call(context, method, self.callers, self._budget)
            return await method.answer(trusted, call)

        # As a stream of requests, so that a call is counted from before its upload.
        if method.handler.response_streaming:
            return grpc.stream_stream_rpc_method_handler(handle)
        return grpc.stream_unary_rpc_method_handler(handle)

    @answers
    async def _refuse(self, requests: object, context: Context) -> NoReturn:
        caller = self.callers.find(context.peer())
        caller.heard(0)
        caller.keep(CALL_BYTES)
        try:
            # gRPC resets a stream that is refused before its request has ended, and HAProxy then loses the status.
            await asyncio.sleep(_REFUSAL_SECONDS)
        finally:
            caller.keep(-CALL_BYTES)
        raise Unauthenticated(f"missing or wrong token; set {token_variable(self._service)}")
