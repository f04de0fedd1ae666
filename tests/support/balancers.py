"""The shipped proxy configurations, run as they are but for their ports."""

import shutil
import socket
import tempfile
from pathlib import Path

import trustme

from tests.support.processes import ROOT, free_address, needs, wait_for

BALANCERS = ["client", "nginx", "haproxy"]


def write_certificates(folder):
    """ca.pem, and cert.pem with key.pem (and both in both.pem) for 127.0.0.1."""
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    issued.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    issued.private_key_pem.write_to_path(folder / "key.pem")
    issued.private_key_and_cert_chain_pem.write_to_path(folder / "both.pem")


def _accepts(address):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(address.split(":")[1]))) == 0


class Fleet:
    """Three places for replicas, behind a balancer. `options` are what a client needs to reach them at `address`."""

    def __init__(self, processes, balancer, policy, *flags, running=3):
        self._processes, self._arguments = processes, (policy, *flags)
        self._places = [(free_address(), free_address()) for _ in range(3)]
        self.replicas = [self.start(index) for index in range(running)]
        for replica in self.replicas:
            assert replica.address
        if balancer == "client":
            self.address, self.options = ",".join(grpc for grpc, _ in self._places), {}
            return
        program, folder = needs(balancer), Path(tempfile.mkdtemp())
        processes.callback(shutil.rmtree, folder)
        write_certificates(folder)
        self.address, self.options = free_address(), {"tls_ca": folder / "ca.pem"}
        name = {"nginx": "nginx.conf", "haproxy": "haproxy.cfg"}[balancer]
        text = (ROOT / "deploy" / name).read_text().replace("127.0.0.1:50443", self.address)
        for number, (grpc, http) in enumerate(self._places, 1):
            text = text.replace(f"127.0.0.1:5005{number} ", f"{grpc} ").replace(
                f"port 805{number}", f"port {http.split(':')[1]}"
            )
        (folder / name).write_text(text)
        self.proxy = processes.start(
            [program, *(["-p", folder, "-c"] if balancer == "nginx" else ["-f"]), name], cwd=folder
        )
        wait_for(lambda: _accepts(self.address) or self.proxy.popen.poll())
        assert self.proxy.popen.poll() is None, self.proxy.output

    def start(self, index):
        grpc, http = self._places[index]
        return self._processes.serve(
            *self._arguments, "--http", http, f"--replica={index}", "--drain-seconds=1.5", listen=grpc
        )
