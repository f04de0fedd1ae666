"""`serve --web`: the policy server's second listener."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from pathlib import Path

from playfield.errors import InvalidArgument
from playfield.rpc.security import Address, ServerSecurity
from playfield.supervisor import FOR_USER
from playfield_policy_server.replica import Replica
from playfield_policy_server.server import PolicyServer
from playfield_policy_server.web.calls import Calls
from playfield_policy_server.web.listener import Listener
from playfield_policy_server.web.routes import Routes
from playfield_policy_server.web.settings import WebSettings

log = logging.getLogger(__name__)

_FINISH_SECONDS = 3.0


def _check_root(root: Path, security: ServerSecurity) -> None:
    if not root.is_dir():
        raise InvalidArgument(f"--web-root must be a folder, and {root} is not one")
    for secret in (security.tls_key, security.policy_token_file, security.trainer_token_file):
        if secret and secret.resolve().is_relative_to(root.resolve()):
            raise InvalidArgument(f"--web-root is served to anyone, and it holds {secret}; move that out of it")


async def _finish_calls(replica: Replica) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_FINISH_SECONDS):
            while replica.in_flight or replica.streams.open:
                replica.streams.end_all()
                await asyncio.sleep(0.01)


@contextlib.asynccontextmanager
async def web_door(settings: WebSettings, server: PolicyServer) -> AsyncIterator[None]:
    assert settings.web
    if settings.web_root:
        _check_root(settings.web_root, server.security)
    listener = Listener(Address.parse(settings.web, listening=True), server.gate, settings)
    routes = Routes(server, Calls(server.gate, listener.address.port), settings.web_root)
    async with listener.serving(routes.table()) as accepting:
        log.info("web pages and callers can use %s", listener.url, extra=FOR_USER)
        try:
            yield
        finally:
            accepting.close()
            await _finish_calls(server.replica)
