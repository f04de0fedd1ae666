"""`serve --web`: the policy server's second listener."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from pathlib import Path

from playfield.errors import InvalidArgument
from playfield.rpc.credentials import Credentials
from playfield.rpc.security import Address, ServerSecurity
from playfield.supervisor import FOR_USER
from playfield_policy_server.replica import Replica
from playfield_policy_server.server import PolicyServer
from playfield_policy_server.web.audience import Welcome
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


class WebDoor:
    """Making one checks the settings, so that bad ones are refused before any policy is loaded."""

    def __init__(self, settings: WebSettings, security: ServerSecurity) -> None:
        self._address, self._root = Address.parse(settings.web or "", listening=True), settings.web_root
        self._welcome = Welcome(settings, self._address.host)
        Credentials("policy", security).check_exposure(self._address)
        if self._root:
            _check_root(self._root, security)

    @contextlib.asynccontextmanager
    async def open(self, server: PolicyServer) -> AsyncIterator[None]:
        listener = Listener(self._address, server.gate, self._welcome)
        routes = Routes(server, Calls(server.gate, listener.address.port), self._root)
        async with listener.serving(routes.table()) as accepting:
            log.info("web pages and callers can use %s", listener.url, extra=FOR_USER)
            try:
                yield
            finally:
                accepting.close()
                await _finish_calls(server.replica)
