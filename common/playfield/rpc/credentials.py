"""What a server checks callers against and proves itself with. All of it follows its files."""

import functools
import ssl
from typing import Any, NamedTuple

import grpc

from playfield.errors import InvalidArgument, PlayfieldError
from playfield.rpc.certificates import expires_at, read_ca, read_key_pair
from playfield.rpc.rereading import Reread
from playfield.rpc.security import Address, ServerSecurity, Service, token_variable
from playfield.rpc.tokens import Tokens


class _Tls(NamedTuple):
    pair: tuple[bytes, bytes]
    client_ca: bytes | None
    context: ssl.SSLContext
    expires_at: float | None


def _read_tokens(service: Service, security: ServerSecurity) -> Tokens:
    tokens = security.tokens(service)
    if tokens and tokens.overlaps(security.tokens("trainer" if service == "policy" else "policy")):
        raise InvalidArgument("the trainer's token must differ from the policy server's, or whoever may act may train")
    return tokens


def _ssl_context(security: ServerSecurity) -> ssl.SSLContext:
    assert security.tls_cert
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.load_cert_chain(security.tls_cert, security.tls_key, password="")
    # A resumed session would skip the check against a client CA that has been replaced.
    context.options |= ssl.OP_NO_TICKET
    context.num_tickets = 0
    if security.client_ca:
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(security.client_ca)
    return context


def _read_tls(security: ServerSecurity) -> _Tls:
    pair = read_key_pair(security.tls_cert, security.tls_key, "--tls-cert and --tls-key")
    assert pair
    return _Tls(pair, read_ca(security.client_ca), _ssl_context(security), expires_at(pair[1]))


class Credentials:
    def __init__(self, service: Service, security: ServerSecurity) -> None:
        self.service, self._security = service, security
        self.tokens = Reread("tokens", [security.token_file(service)], lambda: _read_tokens(service, security))
        self.tls: Reread[_Tls] | None = None
        if security.tls_cert or security.tls_key:
            files = [security.tls_cert, security.tls_key, security.client_ca]
            self.tls = Reread("certificates", files, functools.partial(_read_tls, security))
        elif security.client_ca:
            raise InvalidArgument("--client-ca needs --tls-cert and --tls-key")

    def check_exposure(self, where: Address) -> None:
        """Refuses a listener that strangers could reach or overhear."""
        if where.is_loopback:
            return
        if not (self.tls or self._security.plaintext):
            raise InvalidArgument(
                f"{where} is not loopback, so it needs TLS: pass --tls-cert and --tls-key, "
                "or --plaintext if TLS ends at a balancer"
            )
        if not (self.tokens.get() or self._security.client_ca or self._security.no_auth):
            raise InvalidArgument(
                f"{where} is not loopback, so callers must prove who they are: "
                f"set {token_variable(self.service)}, or pass --client-ca or --no-auth"
            )

    def for_grpc(self) -> grpc.ServerCredentials | None:
        if not (files := self.tls):
            return None
        in_use = files.get()

        def configuration() -> Any:
            return grpc.ssl_server_certificate_configuration([in_use.pair], in_use.client_ca)

        def if_changed() -> Any:
            """gRPC asks before each handshake, on a thread of its own."""
            nonlocal in_use
            before, in_use = in_use, files.get_fresh()
            return None if in_use is before else configuration()

        return grpc.dynamic_ssl_server_credentials(configuration(), if_changed, bool(in_use.client_ca))

    def for_asyncio(self) -> ssl.SSLContext | None:
        """Each handshake moves to the newest context as it begins."""
        if not (files := self.tls):
            return None

        def use_newest(connection: Any, host_name: object, context: object) -> None:
            connection.context = files.get_fresh().context

        try:
            listening = _ssl_context(self._security)
        except ssl.SSLError:
            raise PlayfieldError("the certificates changed while the server started; start it again") from None
        listening.sni_callback = use_newest
        return listening
