"""The watch page's web server: its files, and the WebSocket over which a page sees the game and gives orders."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from aiohttp import web

from playfield.errors import PlayfieldError, Unavailable
from playfield.rpc.budget import MIB
from playfield.rpc.gate import Gate
from playfield.rpc.security import Address, ServerSecurity
from playfield.tasks import first_of
from playfield_lab.watch.controls import SPEEDS, Controls
from playfield_lab.watch.progress import Progress
from playfield_lab.watch.settings import USUAL_ADDRESS, WatchSettings
from playfield_lab.watch.subject import Subject
from playfield_lab.watch.viewers import Viewer, Viewers
from playfield_policy_server.web.audience import Welcome
from playfield_policy_server.web.files import folder_response
from playfield_policy_server.web.listener import Listener
from playfield_policy_server.web.sockets import Socket, accepted, headers_with_tokens

if TYPE_CHECKING:
    from playfield_lab.watch.stage import Stage

MOST_PAGES = 32

_PAGE = Path(__file__).with_name("page")
_OWN_FILES_ONLY = "default-src 'self'; base-uri 'none'; form-action 'none'"
_ORDER_BYTES, _MEMORY_BYTES = 4096, 32 * MIB
_PROGRESS_SECONDS = 1.0
_RECEIPT = "drawn"


def _listen(settings: WatchSettings, gate: Gate) -> Listener:
    where = Address.parse(settings.listen or USUAL_ADDRESS, listening=True)
    welcome = Welcome(settings, where.host)
    try:
        return Listener(where, gate, welcome)
    except PlayfieldError:
        if settings.listen:
            raise
        return Listener(where._replace(port=0), gate, welcome)


class Site:
    def __init__(self, subject: Subject, settings: WatchSettings, security: ServerSecurity) -> None:
        self._subject, self._gate = subject, Gate("policy", security, _MEMORY_BYTES)
        self._listener = _listen(settings, self._gate)
        # On loopback, a token is most likely there for the server that is watched.
        self._is_private = self._listener.address.is_loopback and not settings.allow_hosts
        self._controls, self._viewers = Controls(subject.which.revision), Viewers()
        self._progress = Progress(subject.run) if subject.run else None
        self._stage: Stage | None = None
        # A page is told things in the order that they were first told, and it needs these before the rest.
        self._viewers.tell("source", {"kind": subject.kind, "name": str(subject.source), "speeds": SPEEDS})
        self._tell_controls()

    def _open_stage(self) -> "Stage":
        # Loading emulators and onnxruntime takes a second, which a run that nobody watches need not pay.
        from playfield_env_client.gym_envs import import_module
        from playfield_lab.watch.stage import Stage

        if not self._stage:
            import_module(self._subject.module)
            self._stage = Stage(self._subject, self._controls, self._viewers)
        return self._stage

    async def rehearse(self) -> None:
        """Raises whatever would keep the game from being played."""
        await self._open_stage().rehearse()

    async def serve(self, stop: asyncio.Event, on_ready: Callable[[str], object]) -> None:
        """`on_ready` is given the page's URL."""
        if not self._is_private:
            self._gate.watch(self._listener.address.port)
        async with self._listener.serving([web.get("/live", self._live), web.get("/{name:.*}", self._file)]):
            on_ready(self._listener.url)
            try:
                await first_of(stop.wait(), self._play(), self._report())
            finally:
                if self._progress and self._viewers.open:
                    self._viewers.tell("run", self._progress.read())
                self._viewers.end()

    def close(self) -> None:
        if self._stage:
            self._stage.close()

    async def _play(self) -> None:
        if not self._stage:
            await self._viewers.someone()
        await self._open_stage().run()

    async def _report(self) -> None:
        """The pulse lets a page tell a paused game from a lost connection."""
        for pulse in itertools.count():
            await self._viewers.someone()
            self._viewers.tell("pulse", pulse)
            if self._progress:
                self._viewers.tell("run", await asyncio.to_thread(self._progress.read))
            await asyncio.sleep(_PROGRESS_SECONDS)

    async def _file(self, request: web.Request) -> web.StreamResponse:
        response = folder_response(_PAGE, request)
        response.headers["Content-Security-Policy"] = _OWN_FILES_ONLY
        return response

    async def _live(self, request: web.Request) -> web.StreamResponse:
        visit = self._gate.visit("Watch", request.remote or "", headers_with_tokens(request), stream=True)
        async with accepted(request, _ORDER_BYTES) as socket:
            with contextlib.nullcontext() if self._is_private else visit:
                await self._attend(socket)
        return socket

    async def _attend(self, socket: Socket) -> None:
        if len(self._viewers.open) >= MOST_PAGES:
            raise Unavailable(f"{MOST_PAGES} pages are watching already; close one")
        with self._viewers.admit() as viewer:
            try:
                await socket.send_json({"you": viewer.number})
                await first_of(viewer.feed(socket.send_message), self._obey(socket, viewer))
            finally:
                self._controls.release(viewer.number)
                self._tell_controls()

    async def _obey(self, socket: Socket, viewer: Viewer) -> None:
        while (message := await socket.next_message()) is not None:
            if message == _RECEIPT:
                viewer.take_receipt()
            else:
                self._controls.obey(message, viewer.number)
                self._tell_controls()

    def _tell_controls(self) -> None:
        controls = self._controls
        self._viewers.tell("controls", {"paused": controls.paused, "speed": controls.speed, "driver": controls.driver})
