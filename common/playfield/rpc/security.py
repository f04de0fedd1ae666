"""Addresses, tokens and the TLS settings of both ends of a connection."""

import ipaddress
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Self

from playfield.errors import InvalidArgument
from playfield.rpc.tokens import UNNAMED, Tokens, one_token, parse_tokens
from playfield.settings import setting

Service = Literal["policy", "trainer"]

TRAINER_TOKEN_KEY = "playfield-trainer-token"
"""The metadata in which a harness shows the trainer's token to a policy server."""
CLIENT_KEY = "playfield-client"
"""The metadata by which a server tells apart the clients that share a token and a proxy."""


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, *, listening: bool = False) -> Self:
        """Port 0, meaning any free port, is for listening only."""
        match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]+)", text.strip())
        if not match or not (0 if listening else 1) <= int(match[3]) <= 65535:
            raise InvalidArgument(f"expected an address as HOST:PORT, such as 127.0.0.1:50051, not {text!r}")
        return cls(match[1] or match[2].lower(), int(match[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


def token_variable(service: Service) -> str:
    return f"PLAYFIELD_{service.upper()}_TOKEN"


@dataclass(frozen=True)
class Security:
    """What both ends of a connection need."""

    policy_token_file: Path | None = setting(None, "holds the policy server's tokens; else $PLAYFIELD_POLICY_TOKEN")
    trainer_token_file: Path | None = setting(None, "holds the trainer's tokens; else $PLAYFIELD_TRAINER_TOKEN")
    plaintext: bool = setting(False, "allow connections beyond loopback without TLS")

    def token_file(self, service: Service) -> Path | None:
        return self.policy_token_file if service == "policy" else self.trainer_token_file

    def tokens(self, service: Service) -> Tokens:
        if file := self.token_file(service):
            return parse_tokens(file.read_text(encoding="utf-8-sig", errors="replace"), file)
        token = self.token(service)
        return Tokens([(UNNAMED, token)] if token else [])

    def token(self, service: Service) -> str | None:
        """The one that a client shows."""
        if self.token_file(service):
            return self.tokens(service).first
        text = os.getenv(token_variable(service))
        return None if text is None else one_token(text, token_variable(service)).first


@dataclass(frozen=True)
class ClientSecurity(Security):
    """Connecting to a service."""

    tls_ca: Path | None = setting(None, "connect with TLS and trust this CA (PEM) instead of the public ones")
    client_cert: Path | None = setting(None, "certificate (PEM) to show to a service that wants one")
    client_key: Path | None = setting(None, "private key of --client-cert")


@dataclass(frozen=True)
class ServerSecurity(Security):
    """Accepting connections."""

    tls_cert: Path | None = setting(None, "serve TLS with this certificate chain (PEM)")
    tls_key: Path | None = setting(None, "private key of --tls-cert")
    client_ca: Path | None = setting(None, "require client certificates signed by this CA (PEM)")
    no_auth: bool = setting(False, "allow callers from beyond loopback with no token or certificate")
    access_log: Path | None = setting(None, "add a line of JSON to this file for each request; - is standard output")
