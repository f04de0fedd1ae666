"""A policy server in this process, which nobody else can call."""

import contextlib
import logging
import secrets
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from playfield.rpc.security import ClientSecurity, ServerSecurity, Service
from playfield_policy_server.server import PolicyServer
from playfield_policy_server.settings import ServeSettings


@contextlib.asynccontextmanager
async def private_server(path: Path, **settings: Any) -> AsyncIterator[tuple[str, str]]:
    """Yields its address and its token."""
    secret = secrets.token_urlsafe()

    class Private(ServerSecurity):
        def token(self, service: Service) -> str | None:
            return secret if service == "policy" else None

    logging.getLogger("playfield_policy_server").setLevel(logging.WARNING)
    server = PolicyServer(path, ServeSettings(listen="127.0.0.1:0", **settings), Private(), ClientSecurity())
    async with server.running():
        yield str(server.address), secret
