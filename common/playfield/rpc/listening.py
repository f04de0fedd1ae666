"""The serving side of gRPC: listening safely, and within limits."""

import socket
from collections.abc import Sequence
from typing import Any

import grpc

from playfield.data.images import MAX_MESSAGE_BYTES
from playfield.errors import InvalidArgument, PlayfieldError
from playfield.rpc.budget import MIB
from playfield.rpc.callers import most_connections
from playfield.rpc.calls import Context, Gate
from playfield.rpc.channels import read_ca, read_key_pair
from playfield.rpc.ports import is_held_for_us
from playfield.rpc.security import Address, ServerSecurity, Service, token_variable

__all__ = ["Context", "listen"]

_REQUEST_MEGABYTES: dict[Service, int] = {"policy": 320, "trainer": 2560}
_MESSAGES_IN_MEMORY = 10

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
    memory = (request_megabytes or _REQUEST_MEGABYTES[service]) * MIB
    message_bytes = min(memory // _MESSAGES_IN_MEMORY, MAX_MESSAGE_BYTES)
    gate = Gate(service, token, memory, message_bytes)
    limits = [
        ("grpc.max_receive_message_length", message_bytes),
        # Above the number at which the idlest are closed, so that a newcomer can still connect.
        ("grpc.max_allowed_incoming_connections", most_connections() * 3 // 2),
    ]
    server = grpc.aio.server(interceptors=[gate], options=[*_OPTIONS, *limits, *options])
    _share_a_line(server)
    try:
        if pair:
            client_ca = read_ca(security.client_ca)
            port = server.add_secure_port(str(where), grpc.ssl_server_credentials([pair], client_ca, bool(client_ca)))
        else:
            port = server.add_insecure_port(str(where))
    except RuntimeError:
        raise PlayfieldError(f"cannot listen on {where}") from None
    gate.callers.watch(port)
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
