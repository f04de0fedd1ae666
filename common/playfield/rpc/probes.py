"""Liveness, readiness and Prometheus metrics over HTTP."""

import asyncio
import contextlib
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from playfield.rpc.ports import bind, is_held_for_us
from playfield.rpc.security import Address
from playfield.threads import Lane, tell

log = logging.getLogger(__name__)

MOST_CONNECTIONS = 64
_HEAD_BYTES = 16 << 10
_SECONDS = 10.0
# Scrapes share the interpreter with the calls, so each is followed by a rest this many times as long.
_REST_FACTOR = 4


class _Probes:
    """One request a connection. When too many are open the oldest is closed, so idle ones cannot keep a probe out."""

    def __init__(self, ready: Callable[[], bool], registry: CollectorRegistry) -> None:
        self._ready, self._registry = ready, registry
        self._open: dict[asyncio.Task[object] | None, asyncio.StreamWriter] = {}
        self._scrapes = Lane(1, "metrics")
        self._rested_at = 0.0

    async def serve(self, listener: socket.socket, stop: asyncio.Event) -> None:
        server = await asyncio.start_server(self._converse, sock=listener, limit=_HEAD_BYTES)
        await stop.wait()
        server.close()
        self._scrapes.close()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._open) >= MOST_CONNECTIONS:
            oldest = next(iter(self._open))
            self._open.pop(oldest).transport.abort()
            if oldest:
                oldest.cancel()
        task = asyncio.current_task()
        self._open[task] = writer
        try:
            async with asyncio.timeout(_SECONDS):
                writer.write(await self._response(await _request_line(reader)))
                writer.close()
                await writer.wait_closed()
        except (Exception, asyncio.CancelledError):
            # Balancers reset a probe's connection as soon as they have the status.
            log.debug("a probe failed", exc_info=True)
            writer.transport.abort()
        finally:
            self._open.pop(task, None)

    async def _response(self, request: list[bytes]) -> bytes:
        status, kind, body = HTTPStatus.OK, "text/plain", b"ok\n"
        method, target = request[:2]
        path = target.partition(b"?")[0]
        if method not in (b"GET", b"HEAD"):
            status, body = HTTPStatus.NOT_IMPLEMENTED, b"try GET\n"
        elif path == b"/metrics":
            kind, body = CONTENT_TYPE_LATEST, await self._scrapes.run(self._scrape)
        elif path not in (b"/livez", b"/readyz"):
            status, body = HTTPStatus.NOT_FOUND, b"try /livez, /readyz or /metrics\n"
        elif path == b"/readyz" and not self._ready():
            status, body = HTTPStatus.SERVICE_UNAVAILABLE, b"not ready\n"
        head = f"HTTP/1.0 {status.value} {status.phrase}\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n"
        return head.encode() if method == b"HEAD" else head.encode() + body

    def _scrape(self) -> bytes:
        time.sleep(max(self._rested_at - time.monotonic(), 0))
        began = time.thread_time()
        text = generate_latest(self._registry)
        self._rested_at = time.monotonic() + _REST_FACTOR * (time.thread_time() - began)
        return text


async def _request_line(reader: asyncio.StreamReader) -> list[bytes]:
    """The headers are read too, and dropped: closing with any unread would reset the connection."""
    request = await reader.readline()
    size = len(request)
    while (header := await reader.readline()).strip():
        size += len(header)
        if size > _HEAD_BYTES:
            raise ValueError("the headers are too long")
    return request.split()


@contextlib.contextmanager
def serve_probes(address: Address, ready: Callable[[], bool], registry: CollectorRegistry) -> Iterator[None]:
    """On a thread of its own, so that probes are answered however busy the event loop is."""
    listener, loop, stop = bind(address), asyncio.SelectorEventLoop(), asyncio.Event()

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(_Probes(ready, registry).serve(listener, stop))

    if not is_held_for_us(address):
        log.info("probes and metrics on http://%s", address._replace(port=listener.getsockname()[1]))
    thread = threading.Thread(target=run, name="probes", daemon=True)
    thread.start()
    try:
        yield
    finally:
        tell(loop, stop.set)
        thread.join(1)
