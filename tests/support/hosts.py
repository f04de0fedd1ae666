"""Separate hosts on one machine: network namespaces on a bridge, with no way out."""

import contextlib
import json
import os
import secrets
import signal
import subprocess

import pytest

from tests.support.processes import PLAYFIELD, ROOT, needs


class Hosts:
    def __init__(self, processes, *names):
        self._processes, self._ip, self._prefix = processes, needs("ip"), f"playfield-{secrets.token_hex(3)}-"
        if os.geteuid():
            (pytest.fail if os.getenv("CI") else pytest.skip)("network namespaces need root")
        self.addresses = {name: f"10.77.0.{number}" for number, name in enumerate(names, 1)}
        for name in ("switch", *names):
            subprocess.run([self._ip, "netns", "add", self._prefix + name], check=True)
            processes.callback(self._remove, name)
        self._configure("switch", "link add bridge0 up type bridge")
        for name, address in self.addresses.items():
            self._configure(
                "switch", f"link add to-{name} up master bridge0 type veth peer name eth0 netns {self._prefix}{name}"
            )
            for command in (
                "link set lo up",
                "link set eth0 up",
                f"address add {address}/24 dev eth0",
                "route add default dev eth0",
            ):
                self._configure(name, command)

    def _configure(self, name, command):
        return subprocess.check_output([self._ip, "-j", "-n", self._prefix + name, *command.split()])

    def _remove(self, name):
        self.kill(name)
        subprocess.run([self._ip, "netns", "delete", self._prefix + name], check=True)

    def kill(self, name):
        """Only what was started on this host can be in its namespace."""
        for pid in subprocess.check_output([self._ip, "netns", "pids", self._prefix + name]).split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)

    def start(self, name, *command, **options):
        return self._processes.start([self._ip, "netns", "exec", self._prefix + name, *command], **options)

    def playfield(self, name, *arguments, **options):
        return self.start(name, PLAYFIELD, *arguments, **options)

    def plug(self, name, connected):
        """An unplugged host's packets vanish without a sign."""
        self._configure("switch", f"link set to-{name} {'master bridge0' if connected else 'nomaster'}")

    def bytes_carried(self, name):
        (link,) = json.loads(self._configure(name, "-s link show eth0"))
        return link["stats64"]["rx"]["bytes"] + link["stats64"]["tx"]["bytes"]


class SpreadRun:
    """A trainer, a policy server and an env client on a host each, over TLS and with tokens."""

    def __init__(self, processes, folder, *training):
        self.hosts = hosts = Hosts(processes, "trainer", "policy", "env")
        self.folder, made = folder / "run", folder / "secrets"
        subprocess.run([ROOT / "deploy" / "make-secrets.sh", made, *hosts.addresses.values(), "127.0.0.1"], check=True)
        tokens = ["--trainer-token-file", made / "trainer-token", "--policy-token-file", made / "policy-token"]
        serving = ["--tls-cert", made / "cert.pem", "--tls-key", made / "key.pem"]
        self._calling = ["--tls-ca", made / "cert.pem", *tokens]
        self.addresses = trainer, policy = f"{hosts.addresses['trainer']}:50050", f"{hosts.addresses['policy']}:50051"
        self.trainer = hosts.playfield(
            "trainer", "trainer", *training, "--listen", trainer, "--run-dir", self.folder, *serving, *tokens
        )
        hosts.playfield(
            "policy", "serve", "--trainer", trainer, "--listen", policy, "--threads=1", *serving, *self._calling
        )

    def start_client(self, *arguments, addresses=None):
        trainer, policy = addresses or self.addresses
        return self.hosts.playfield("env", "env", "--trainer", trainer, "--policy", policy, *self._calling, *arguments)
