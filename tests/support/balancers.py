"""The shipped proxy configurations, run as they are but for their ports."""

import itertools
import re
import shutil
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

import grpc
import trustme
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from tests.support.processes import ROOT, free_address, needs, soak, wait_for

BALANCERS = ["client", "nginx", "haproxy", "traefik"]
BALANCERS_FOR_LONG_TESTS = ["client", "traefik", *soak("nginx", "haproxy")]
_COMMAND_LINES = {
    "nginx": ["-p", ".", "-c", "nginx.conf"],
    "haproxy": ["-f", "haproxy.cfg"],
    "traefik": ["--configfile", "traefik.yaml"],
}


def write_certificates(folder, authority=None, **details):
    """ca.pem, and cert.pem with key.pem (and both in both.pem) for 127.0.0.1."""
    authority = authority or trustme.CA()
    issued = authority.issue_cert("127.0.0.1", **details)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    issued.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    issued.private_key_pem.write_to_path(folder / "key.pem")
    issued.private_key_and_cert_chain_pem.write_to_path(folder / "both.pem")


def _accepts(address):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(address.split(":")[1]))) == 0


class Fleet:
    """Three places for replicas, behind a balancer. `options` are what a client needs to reach them at `address`."""

    def __init__(self, processes, balancer, policy, *flags, running=3, spare=True, authority=None):
        """Without `spare` places, the balancer knows only the replicas that are running."""
        self._processes, self._arguments = processes, (policy, *flags)
        self._places = [(free_address(), free_address()) for _ in range(3 if spare else running)]
        self.replicas = [self.start(index) for index in range(running)]
        for replica in self.replicas:
            assert replica.address
        if balancer == "client":
            self.address, self.options = ",".join(address for address, _ in self._places), {}
            return
        program, folder = needs(balancer), Path(tempfile.mkdtemp())
        processes.callback(shutil.rmtree, folder)
        write_certificates(folder, authority)
        self.folder = folder
        self.address, self.options = free_address(), {"tls_ca": folder / "ca.pem"}
        name = _COMMAND_LINES[balancer][-1]
        text = (ROOT / "deploy" / name).read_text().replace("127.0.0.1:50443", self.address)
        for number, (address, http) in zip((1, 2, 3), itertools.cycle(self._places)):
            text = re.sub(rf"127\.0\.0\.1:5005{number}\b", address, text)
            text = text.replace(f"port 805{number}", f"port {http.split(':')[1]}")
        (folder / name).write_text(text)
        self.proxy = processes.start([program, *_COMMAND_LINES[balancer]], cwd=folder)
        wait_for(lambda: _accepts(self.address) or self.proxy.popen.poll())
        assert self.proxy.popen.poll() is None, self.proxy.output
        if balancer == "traefik":
            # It listens before it has read its routes and its certificate, or found which replicas are down.
            wait_for(self._routes_calls)

    def _routes_calls(self):
        credentials = grpc.ssl_channel_credentials(self.options["tls_ca"].read_bytes())
        own_connection = [("grpc.use_local_subchannel_pool", 1)]
        with grpc.secure_channel(self.address, credentials, own_connection) as channel, suppress(grpc.RpcError):
            return all(HealthStub(channel).Check(HealthCheckRequest(), timeout=5) for _ in self._places)

    def start(self, index):
        address, http = self._places[index]
        return self._processes.serve(
            *self._arguments, "--http", http, f"--replica={index}", "--drain-seconds=1.5", listen=address
        )
