"""The calling side of gRPC: channels with credentials, and statuses turned back into errors."""

import functools
import math
import os
import secrets
import time

import grpc

from playfield.data.images import MAX_MESSAGE_BYTES
from playfield.errors import InvalidArgument, NotFound, PlayfieldError, Unauthenticated, Unavailable
from playfield.rpc.certificates import read_ca, read_key_pair
from playfield.rpc.rereading import Reread
from playfield.rpc.security import CLIENT_KEY, Address, ClientSecurity, Service
from playfield.rpc.tokens import WITHDRAWN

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

# For this long after our own secrets changed, a refusal may be of the old ones, or come from a server that lags.
_RENEWAL_SECONDS = 5.0


class Renewed(Unavailable):
    """The call failed while a token or a certificate was being replaced. The next will show the newest."""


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


def _metadata(token: str | None, client: str) -> Metadata:
    proof = [("authorization", f"Bearer {token}")] if token else []
    return (*proof, (CLIENT_KEY, client))


def _tls_credentials(security: ClientSecurity) -> grpc.ChannelCredentials:
    pair = read_key_pair(security.client_cert, security.client_key, "--client-cert and --client-key")
    return grpc.ssl_channel_credentials(read_ca(security.tls_ca), *(pair or ()))


class Connection:
    """A channel to one address. Beyond loopback it uses TLS unless told not to, which keeps the token secret.

    `metadata` follows the token file. `channel` is replaced when a call fails and the certificate files have changed.
    """

    def __init__(
        self, address: str, service: Service, security: ClientSecurity, token: str | None = None, *, pings: bool = True
    ) -> None:
        """Without `pings`, the caller must notice a silent peer itself."""
        claim_grpc()
        self._options = _OPTIONS + (_PINGS if pings else _NO_PINGS)
        self.address = Address.parse(address)
        self._name = f"the {'policy server' if service == 'policy' else 'trainer'} at {self.address}"
        client, token_file = secrets.token_hex(8), None if token else security.token_file(service)
        self._token = Reread("token", [token_file], lambda: _metadata(token or security.token(service), client))
        self._shown, self._renewed_at = self._token.get(), -math.inf
        files = [security.tls_ca, security.client_cert, security.client_key]
        wants_tls = any(files) or not (self.address.is_loopback or security.plaintext)
        self._tls = Reread("certificates", files, lambda: _tls_credentials(security)) if wants_tls else None
        self._credentials = self._tls.get() if self._tls else None
        self.channel = self._open()
        self._retired: list[grpc.aio.Channel] = []

    @property
    def metadata(self) -> Metadata:
        self._show(self._token.get())
        return self._shown

    def _show(self, metadata: Metadata) -> None:
        if metadata != self._shown:
            self._shown, self._renewed_at = metadata, time.monotonic()

    def _open(self) -> grpc.aio.Channel:
        if self._credentials:
            return grpc.aio.secure_channel(f"dns:///{self.address}", self._credentials, self._options)
        return grpc.aio.insecure_channel(f"dns:///{self.address}", self._options)

    def _renew(self) -> bool:
        """Returns whether a secret has changed lately."""
        self._show(self._token.get_fresh())
        if self._tls and self._tls.get_fresh() is not self._credentials:
            # Its other calls may still succeed.
            self._retired.append(self.channel)
            self._credentials, self._renewed_at = self._tls.get(), time.monotonic()
            self.channel = self._open()
        return time.monotonic() < self._renewed_at + _RENEWAL_SECONDS

    def is_up(self) -> bool:
        return self.channel.get_state(try_to_connect=True) == grpc.ChannelConnectivity.READY

    def error(self, failure: grpc.aio.AioRpcError) -> PlayfieldError:
        """Any status that a proxy or a dying peer can cause becomes `Unavailable`."""
        code, details = failure.code(), " ".join((failure.details() or "").split())
        # A write to a stream that is just ending gives INTERNAL, whatever the server said.
        refused = code in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.INTERNAL)
        may_be_a_secret = refused or (code not in _LASTING and not self.is_up())
        if may_be_a_secret and (self._renew() or details == WITHDRAWN):
            return Renewed(f"{self._name}: {details}")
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
        for channel in (*self._retired, self.channel):
            await channel.close(None)
