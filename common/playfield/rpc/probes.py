"""Liveness, readiness and Prometheus metrics over HTTP."""

import contextlib
import logging
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from playfield.errors import PlayfieldError
from playfield.rpc.security import Address

log = logging.getLogger(__name__)


@contextlib.contextmanager
def serve_probes(address: Address, ready: Callable[[], bool], registry: CollectorRegistry) -> Iterator[None]:
    """On threads of its own, so that probes are answered however busy the event loop is."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, kind, body = 200, "text/plain", b"ok\n"
            match self.path.partition("?")[0]:
                case "/metrics":
                    kind, body = CONTENT_TYPE_LATEST, generate_latest(registry)
                case "/readyz" if not ready():
                    status, body = 503, b"not ready\n"
                case path if path not in ("/livez", "/readyz"):
                    status, body = 404, b"try /livez, /readyz or /metrics\n"
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, format: str, *args: object) -> None:
            """Probes come every second, and would drown the log."""

    class Server(socketserver.ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

        def handle_error(self, request: object, client_address: object) -> None:
            # Balancers reset a probe's connection as soon as they have the status.
            log.debug("probe from %s failed", client_address, exc_info=True)

    try:
        server = Server(address, Handler)
    except OSError as error:
        raise PlayfieldError(f"cannot listen on {address}: {error.strerror}") from None
    with server:
        threading.Thread(target=server.serve_forever, name="probes", daemon=True).start()
        log.info("probes and metrics on http://%s", address._replace(port=server.server_address[1]))
        try:
            yield
        finally:
            server.shutdown()
