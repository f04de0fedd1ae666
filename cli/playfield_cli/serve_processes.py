"""`playfield serve` as several processes on one port. Python's lock lets one process take only so many calls."""

import contextlib
import http.client
import logging
import socket
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from playfield.cores import usable_cores
from playfield.errors import InvalidArgument
from playfield.rpc.ports import HELD_VARIABLE, hold_port
from playfield.rpc.probes import serve_probes
from playfield.rpc.security import Address
from playfield.supervisor import SPEAKER_VARIABLE
from playfield.watchdog import watchdog
from playfield_cli.process import stop_on_signals
from playfield_lab.launch.child import Child, stop_children
from playfield_lab.launch.notes import Notes
from playfield_policy_server.settings import ServeSettings

log = logging.getLogger(__name__)

_ASK_SECONDS, _FINISH_SECONDS = 2.0, 25.0


def _get(address: Address, path: str) -> str | None:
    """None unless the answer is 200."""
    connection = http.client.HTTPConnection(*address, timeout=_ASK_SECONDS)
    with contextlib.suppress(OSError, http.client.HTTPException), contextlib.closing(connection):
        connection.request("GET", path)
        if (response := connection.getresponse()).status == http.client.OK:
            return response.read().decode()
    return None


class _JoinedMetrics(Collector):
    """Every process's own, told apart by the label `process`."""

    def __init__(self, probes: list[Address]) -> None:
        self._probes = probes

    def collect(self) -> Iterator[Metric]:
        joined: dict[str, Metric] = {}
        for index, address in enumerate(self._probes):
            for family in text_string_to_metric_families(_get(address, "/metrics") or ""):
                whole = joined.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                for sample in family.samples:
                    whole.add_sample(sample.name, {**sample.labels, "process": str(index)}, sample.value)
        yield from joined.values()


def run_serve_processes(count: int, settings: ServeSettings, values: Mapping[str, Any]) -> None:
    """The kernel hands each new connection to one of them."""
    if str(values.get("access_log")) == "-":
        raise InvalidArgument("several processes cannot share standard output; give --access-log a file")
    notes, stop, threads = Notes(), stop_on_signals(), settings.threads or usable_cores()
    with contextlib.ExitStack() as stack:

        def hold(text: str) -> Address:
            holder, address = hold_port(*Address.parse(text, listening=True))
            stack.enter_context(holder)
            return address

        shared = {"listen": hold(settings.listen)} | ({"web": hold(values["web"])} if "web" in values else {})
        probes = [hold("127.0.0.1:0") for _ in range(count)]
        name = settings.replica or f"{socket.gethostname()}:{shared['listen'].port}"

        def start(index: int) -> Child:
            addresses = {**shared, "http": probes[index]}
            own = {**addresses, "replica": f"{name}/{index}", "threads": max(1, (threads + index) // count)}
            flags = [*(f"--{flag}={value}" for flag, value in own.items()), "--processes=1"]
            variables = {HELD_VARIABLE: ",".join(map(str, addresses.values()))}
            if index == 0:
                variables[SPEAKER_VARIABLE] = "1"
            return Child(
                f"policy server {index}", [*sys.argv[1:], *flags], variables, notes, stall_seconds=watchdog.limit
            )

        def is_ready() -> bool:
            return not stop.asked and any(_get(address, "/readyz") for address in probes)

        if settings.http:
            registry = CollectorRegistry()
            registry.register(_JoinedMetrics(probes))
            stack.enter_context(serve_probes(Address.parse(settings.http, listening=True), is_ready, registry))
        children = list(map(start, range(count)))
        stack.callback(stop_children, children, stop, seconds=settings.drain_seconds + _FINISH_SECONDS)
        while not stop.asked:
            for child in children:
                if child.status() is not None:
                    child.restart()
            for line in notes.take():
                log.info("%s", line)
            time.sleep(0.1)
        log.info("draining")
