"""The serving side of gRPC: listening safely, checking tokens, and errors turned into statuses."""

import asyncio
import functools
import hmac
import logging
import socket
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, NoReturn, TypeVar

import grpc

from playfield.data.images import MAX_MESSAGE_BYTES
from playfield.errors import InvalidArgument, PlayfieldError
from playfield.rpc.channels import read_ca, read_key_pair
from playfield.rpc.ports import is_held_for_us
from playfield.rpc.security import Address, ServerSecurity, Service, token_variable

log = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[Any, Any]
S = TypeVar("S")
Request = TypeVar("Request")
Reply = TypeVar("Reply")

_REFUSAL_SECONDS = 0.05
_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
    ("grpc.keepalive_permit_without_calls", 1),
    # Frees the streams of callers that vanished without closing their connection.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    # Calls that gRPC holds before we see them. By default it cancels some at random from 1,000 on.
    ("grpc.server.max_pending_requests", 5000),
    ("grpc.server.max_pending_requests_hard_limit", 5000),
]


def answers(
    method: Callable[[S, Request, Context], Awaitable[Reply]],
) -> Callable[[S, Request, Context], Coroutine[Any, Any, Reply]]:
    """Makes a servicer method answer our errors with their status, and keep the text of any other to itself."""

    @functools.wraps(method)
    async def handler(self: S, request: Request, context: Context) -> Reply:
        try:
            return await method(self, request, context)
        except PlayfieldError as error:
            code, details = grpc.StatusCode[error.status], str(error)
        except grpc.aio.BaseError:
            raise
        except Exception:
            log.exception("%s failed", method.__name__)
            code, details = grpc.StatusCode.INTERNAL, "internal error; the server's log has the cause"
        # Messages quote the caller's input, and a status longer than the metadata limit would be lost.
        return await context.abort(code, details[:1000])

    return handler


def is_token(offered: object, token: str) -> bool:
    return isinstance(offered, str) and hmac.compare_digest(offered.encode(), token.encode())


class _TokenCheck(grpc.aio.ServerInterceptor):
    def __init__(self, service: Service, token: str) -> None:
        self._token = token

        async def refuse(requests: object, context: Context) -> NoReturn:
            # gRPC resets a stream that is refused before its request has ended, and HAProxy then loses the status.
            await asyncio.sleep(_REFUSAL_SECONDS)
            await context.abort(
                grpc.StatusCode.UNAUTHENTICATED, f"missing or wrong token; set {token_variable(service)}"
            )

        # On the wire every call is a two-way stream, so this one handler refuses all four shapes.
        self._refusal: Any = grpc.stream_stream_rpc_method_handler(refuse)

    async def intercept_service(self, continuation: Any, details: grpc.HandlerCallDetails) -> Any:
        scheme, _, offered = str(dict(details.invocation_metadata or ()).get("authorization")).partition(" ")
        if details.method.startswith("/grpc.health.v1.Health/") or (
            scheme.lower() == "bearer" and is_token(offered, self._token)
        ):
            return await continuation(details)
        return self._refusal


def listen(
    address: str,
    service: Service,
    security: ServerSecurity,
    options: Sequence[tuple[str, int]] = (),
) -> tuple[grpc.aio.Server, Address]:
    """Returns a server that is bound but not started, and its address with the real port."""
    where = Address.parse(address, listening=True)
    token = security.token(service)
    if token and token == security.token("trainer" if service == "policy" else "policy"):
        raise InvalidArgument("the trainer's token must differ from the policy server's, or whoever may act may train")
    pair = read_key_pair(security.tls_cert, security.tls_key, "--tls-cert and --tls-key")
    if security.client_ca and not pair:
        raise InvalidArgument("--client-ca needs --tls-cert and --tls-key")
    if not where.is_loopback:
        if not (pair or security.plaintext):
            raise InvalidArgument(
                f"{where} is not loopback, so it needs TLS: pass --tls-cert and --tls-key, "
                "or --plaintext if TLS ends at a balancer"
            )
        if not (token or security.client_ca or security.no_auth):
            raise InvalidArgument(
                f"{where} is not loopback, so callers must prove who they are: "
                f"set {token_variable(service)}, or pass --client-ca or --no-auth"
            )
    if is_held_for_us(where):
        options = [*options, ("grpc.so_reuseport", 1)]
    else:
        # On by default, it would let a second server take the same port without an error.
        options = [*options, ("grpc.so_reuseport", 0)]
        _check_free(where)
    server = grpc.aio.server(interceptors=[_TokenCheck(service, token)] if token else [], options=[*_OPTIONS, *options])
    try:
        if pair:
            client_ca = read_ca(security.client_ca)
            port = server.add_secure_port(str(where), grpc.ssl_server_credentials([pair], client_ca, bool(client_ca)))
        else:
            port = server.add_insecure_port(str(where))
    except RuntimeError:
        raise PlayfieldError(f"cannot listen on {where}") from None
    return server, where._replace(port=port)


def _check_free(where: Address) -> None:
    """gRPC does not say why it cannot bind."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in where.host else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(where)
    except OSError as error:
        raise PlayfieldError(f"cannot listen on {where}: {error.strerror}") from None
