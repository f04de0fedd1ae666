"""An HTTP listener that is safe to point a browser at: the policy server's, and the watch page's."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator, Iterable

from aiohttp import web
from aiohttp.typedefs import Handler

from playfield.rpc.gate import Gate
from playfield.rpc.ports import bind
from playfield.rpc.security import Address
from playfield_policy_server.web.audience import Welcome
from playfield_policy_server.web.refusals import Forbidden, refusal_of

_FIRST_REQUEST_SECONDS, _IDLE_SECONDS, _FINISH_SECONDS = 20.0, 75.0, 2.5
_HEADER_BYTES, _MOST_HEADERS = 8190, 128

_ALWAYS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-cache", "Vary": "Origin", "Server": "playfield"}


class Listener:
    """Making one takes the port, if it is safe to listen there."""

    def __init__(self, where: Address, gate: Gate, welcome: Welcome) -> None:
        gate.credentials.check_exposure(where)
        self._gate, self._welcome = gate, welcome
        self._tls = gate.credentials.for_asyncio()
        self._socket = bind(where)
        self._silent: dict[object, asyncio.TimerHandle] = {}
        """The connections that have yet to send a whole request."""
        self.address = where._replace(port=self._socket.getsockname()[1])

    @property
    def url(self) -> str:
        return f"{'https' if self._tls else 'http'}://{self.address}"

    @contextlib.asynccontextmanager
    async def serving(self, routes: Iterable[web.AbstractRouteDef]) -> AsyncIterator[asyncio.Server]:
        # It would log a malformed request as it came, token and all.
        logging.getLogger("aiohttp").setLevel(logging.CRITICAL + 1)
        app = web.Application(middlewares=[self._guard])
        app.add_routes(routes)
        app.on_response_prepare.append(self._add_headers)
        runner = web.AppRunner(
            app,
            access_log=None,
            auto_decompress=False,
            handler_cancellation=True,
            keepalive_timeout=_IDLE_SECONDS,
            shutdown_timeout=_FINISH_SECONDS,
            max_field_size=_HEADER_BYTES,
            max_headers=_MOST_HEADERS,
        )
        with self._socket:
            await runner.setup()
            server = await asyncio.get_running_loop().create_server(
                lambda: self._accept(runner), sock=self._socket, ssl=self._tls, backlog=socket.SOMAXCONN
            )
            try:
                yield server
            finally:
                server.close()
                await runner.cleanup()

    def _accept(self, runner: web.AppRunner) -> asyncio.BaseProtocol:
        assert runner.server
        connection = runner.server()

        def drop() -> None:
            del self._silent[connection]
            connection.force_close()

        self._silent[connection] = asyncio.get_running_loop().call_later(_FIRST_REQUEST_SECONDS, drop)
        return connection

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if timer := self._silent.pop(request.protocol, None):
            timer.cancel()
        try:
            self._welcome.check(request.headers)
            return _preflight() if request.method == "OPTIONS" else await handler(request)
        except Exception as error:
            if isinstance(error, Forbidden):
                self._gate.records.refused(error.reason)
            return refusal_of(error).response()

    async def _add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_ALWAYS)
        framers = " ".join(["'self'", *(origin for origin in self._welcome.origins if origin != "null")])
        response.headers.add("Content-Security-Policy", f"frame-ancestors {framers}")
        with contextlib.suppress(Forbidden):
            if origin := self._welcome.check(request.headers):
                response.headers["Access-Control-Allow-Origin"] = origin
                response.headers["Access-Control-Expose-Headers"] = "*"
                return
        response.headers["Cross-Origin-Resource-Policy"] = "same-origin"


def _preflight() -> web.Response:
    allowed = {
        "Access-Control-Allow-Methods": "GET, POST",
        "Access-Control-Allow-Headers": "*, Authorization",
        "Access-Control-Allow-Private-Network": "true",
        "Access-Control-Max-Age": "600",
    }
    return web.Response(status=204, headers=allowed)
