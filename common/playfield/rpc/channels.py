"""The calling side of gRPC: channels with credentials, and statuses turned back into errors."""

import functools
import os
import ssl
from pathlib import Path

import grpc

from playfield.data.images import MAX_MESSAGE_BYTES
from playfield.errors import InvalidArgument, NotFound, PlayfieldError, Unauthenticated, Unavailable
from playfield.rpc.security import Address, ClientSecurity, Service

Metadata = tuple[tuple[str, str], ...]

_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # http_proxy and its kin would capture loopback and cluster traffic too.
    ("grpc.enable_http_proxy", 0),
    # gRPC's own retries give up silently on large calls, so callers retry instead.
    ("grpc.enable_retries", 0),
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # Without a pool of its own, a new channel inherits another's failed connection and its backoff.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Despite its name, this is how long one attempt to connect may take.
    ("grpc.min_reconnect_backoff_ms", 3000),
]
# Pings find a frozen or cut-off peer, whose TCP connection looks healthy.
_PINGS = [
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.keepalive_timeout_ms", 3000),
    ("grpc.http2.ping_timeout_ms", 3000),
    ("grpc.http2.max_pings_without_data", 0),
]
# The answer to a ping waits behind the data, so during a download on a slow link it comes too late.
_NO_PINGS = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 4 << 20)]

_LASTING: dict[grpc.StatusCode, type[PlayfieldError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidArgument,
    grpc.StatusCode.NOT_FOUND: NotFound,
    grpc.StatusCode.UNAUTHENTICATED: Unauthenticated,
    grpc.StatusCode.PERMISSION_DENIED: Unauthenticated,
    grpc.StatusCode.FAILED_PRECONDITION: PlayfieldError,
    grpc.StatusCode.UNIMPLEMENTED: PlayfieldError,
}


@functools.cache
def _first_user() -> int:
    return os.getpid()


def claim_grpc() -> None:
    """gRPC's threads do not survive a fork, and a call in the child would wait for them for ever."""
    if _first_user() != os.getpid():
        raise PlayfieldError(
            "a client cannot work in a process that was forked after its parent had made one; "
            'start workers with multiprocessing.get_context("spawn"), or make no client before the fork'
        )


def read_key_pair(cert: Path | None, key: Path | None, flags: str) -> tuple[bytes, bytes] | None:
    """Returns (key, certificate), checked here because gRPC reports a bad pair as a port or connection failure."""
    if cert is None and key is None:
        return None
    if cert is None or key is None:
        raise InvalidArgument(f"{flags} go together")
    pair = key.read_bytes(), cert.read_bytes()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
    except ssl.SSLError:
        raise InvalidArgument(f"{cert} and {key} are not a PEM TLS certificate and its unencrypted key") from None
    return pair


def read_ca(path: Path | None) -> bytes | None:
    if path is None:
        return None
    data = path.read_bytes()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except ssl.SSLError:
        raise InvalidArgument(f"{path} is not a PEM TLS certificate") from None
    return data


class Connection:
    """A channel to one address. Beyond loopback it uses TLS unless told not to, which keeps the token secret."""

    def __init__(
        self, address: str, service: Service, security: ClientSecurity, token: str | None = None, *, pings: bool = True
    ) -> None:
        """Without `pings`, the caller must notice a silent peer itself."""
        claim_grpc()
        options = _OPTIONS + (_PINGS if pings else _NO_PINGS)
        self.address = Address.parse(address)
        self._name = f"the {'policy server' if service == 'policy' else 'trainer'} at {self.address}"
        token = token or security.token(service)
        self.metadata: Metadata = (("authorization", f"Bearer {token}"),) if token else ()
        pair = read_key_pair(security.client_cert, security.client_key, "--client-cert and --client-key")
        self._tls = bool(security.tls_ca or pair) or not (self.address.is_loopback or security.plaintext)
        if self._tls:
            credentials = grpc.ssl_channel_credentials(read_ca(security.tls_ca), *(pair or ()))
            self.channel = grpc.aio.secure_channel(f"dns:///{self.address}", credentials, options)
        else:
            self.channel = grpc.aio.insecure_channel(f"dns:///{self.address}", options)

    def is_up(self) -> bool:
        return self.channel.get_state(try_to_connect=True) == grpc.ChannelConnectivity.READY

    def error(self, failure: grpc.aio.AioRpcError) -> PlayfieldError:
        """Any status that a proxy or a dying peer can cause becomes `Unavailable`."""
        code, details = failure.code(), " ".join((failure.details() or "").split())
        if code == grpc.StatusCode.RESOURCE_EXHAUSTED and "larger than max" in details:
            code = grpc.StatusCode.INVALID_ARGUMENT
        elif code == grpc.StatusCode.UNIMPLEMENTED:
            details = "that address serves something else"
        elif code == grpc.StatusCode.UNAVAILABLE and "last error: " in details:
            cause = details.rpartition("last error: ")[2]
            if "refused" in cause:
                details = "connection refused"
            elif self._tls:
                details = f"no TLS connection; check --tls-ca, the host name and any client certificate ({cause})"
            else:
                details = f"no connection; if it serves TLS, pass --tls-ca ({cause})"
        return _LASTING.get(code, Unavailable)(f"{self._name}: {details or code.name}")

    async def close(self) -> None:
        await self.channel.close(None)
