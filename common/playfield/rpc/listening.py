"""The serving side of gRPC: listening safely, and within limits."""

import socket
from collections.abc import Sequence
from typing import Any

import grpc

from playfield.errors import PlayfieldError
from playfield.rpc.budget import MIB
from playfield.rpc.callers import most_connections
from playfield.rpc.calls import Context, Interceptor
from playfield.rpc.gate import Gate
from playfield.rpc.ports import is_held_for_us
from playfield.rpc.security import Address, ServerSecurity, Service

__all__ = ["Context", "listen"]

_REQUEST_MEGABYTES: dict[Service, int] = {"policy": 320, "trainer": 2560}

_OPTIONS = [
    # gRPC would expand any number of messages at once, before we could count them.
    ("grpc.per_message_decompression", 0),
    # A stream that we are not reading can send no more than this. gRPC's own choice is many megabytes.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 256 << 10),
    ("grpc.http2.max_frame_size", MIB),
    ("grpc.server_handshake_timeout_ms", 20_000),
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
    ("grpc.keepalive_permit_without_calls", 1),
    # Frees the streams of callers that vanished without closing their connection.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    # Calls that gRPC holds before we see them. By default it cancels some at random from 1,000 on.
    ("grpc.server.max_pending_requests", 2000),
    ("grpc.server.max_pending_requests_hard_limit", 2000),
]


def listen(
    address: str,
    service: Service,
    security: ServerSecurity,
    options: Sequence[tuple[str, int]] = (),
    request_megabytes: int | None = None,
) -> tuple[grpc.aio.Server, Address, Gate]:
    """Returns a server that is bound but not started, its address with the real port, and the gate that guards it.

    `request_megabytes` is the memory that all callers together can make it hold. A message may be a tenth of that.
    """
    where = Address.parse(address, listening=True)
    gate = Gate(service, security, (request_megabytes or _REQUEST_MEGABYTES[service]) * MIB)
    gate.credentials.check_exposure(where)
    if is_held_for_us(where):
        options = [*options, ("grpc.so_reuseport", 1)]
    else:
        # On by default, it would let a second server take the same port without an error.
        options = [*options, ("grpc.so_reuseport", 0)]
        _check_free(where)
    limits = [
        ("grpc.max_receive_message_length", gate.most_bytes),
        # Above the number at which the idlest are closed, so that a newcomer can still connect.
        ("grpc.max_allowed_incoming_connections", most_connections() * 3 // 2),
    ]
    server = grpc.aio.server(interceptors=[Interceptor(gate)], options=[*_OPTIONS, *limits, *options])
    _share_a_line(server)
    try:
        if credentials := gate.credentials.for_grpc():
            port = server.add_secure_port(str(where), credentials)
        else:
            port = server.add_insecure_port(str(where))
    except RuntimeError:
        raise PlayfieldError(f"cannot listen on {where}") from None
    gate.watch(port)
    return server, where._replace(port=port), gate


def _share_a_line(server: Any) -> None:
    """Generated code adds each method twice. The second time gives it a line of pending calls of its own, which would
    multiply the limit on those. Only ActStream keeps one: its callers renew their streams, and must not wait each time.
    """
    register = server.add_registered_method_handlers

    def register_few(service: str, handlers: dict[str, Any]) -> None:
        if "ActStream" in handlers:
            register(service, {"ActStream": handlers["ActStream"]})

    server.add_registered_method_handlers = register_few


def _check_free(where: Address) -> None:
    """gRPC does not say why it cannot bind."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in where.host else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(where)
    except OSError as error:
        raise PlayfieldError(f"cannot listen on {where}: {error.strerror}") from None
