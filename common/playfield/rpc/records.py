"""What every server tells of its callers: metrics, warnings and the access log."""

import logging
import platform
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path

import grpc
from prometheus_client import CollectorRegistry, Counter, Gauge, Info
from prometheus_client.core import CounterMetricFamily, Metric

from playfield.rpc.access_log import AccessLog
from playfield.rpc.credentials import Credentials
from playfield.rpc.tokens import MOST_TOKENS
from playfield.rpc.visits import Visit

log = logging.getLogger(__name__)

TOKEN_REFUSALS = ("missing_token", "wrong_token", "withdrawn_token")
REFUSALS = (
    *TOKEN_REFUSALS,
    *("queue_full", "memory_full", "too_many_calls", "connection_closed", "unavailable"),
    *("invalid", "incomplete", "unknown_method", "not_found", "failed_precondition"),
)
_WARNING_SECONDS = 10.0


class Records:
    def __init__(self, credentials: Credentials, access_log: Path | None) -> None:
        self.registry = registry = CollectorRegistry()
        self.observers: list[Callable[[Visit, str], None]] = []
        """Each is told of every request's end, with its status."""
        # Plain numbers, since every request adds to them.
        self._calls: defaultdict[tuple[str, str], int] = defaultdict(int)
        self._callers: defaultdict[str, int] = defaultdict(int)
        registry.register(self)
        self._refusals = Counter("playfield_refusals", "What was refused, and why", ["reason"], registry=registry)
        # Prometheus sees no increase in a series that begins above zero.
        for reason in REFUSALS:
            self._refusals.labels(reason)
        dropped = Counter("playfield_access_log_dropped", "Lines that could not be written", registry=registry)
        self._access_log = AccessLog(access_log, dropped) if access_log else None
        self._unreported, self._warned_at = 0, -_WARNING_SECONDS
        _show_build(registry, credentials)
        _show_credentials(registry, credentials)

    def refused(self, reason: str, count: int = 1) -> None:
        self._refusals.labels(reason).inc(count)

    def request(self, visit: Visit, outcome: str, refusal: str) -> None:
        self._calls[visit.method, outcome] += 1
        if name := visit.party.name:
            has_room = name in self._callers or len(self._callers) < MOST_TOKENS
            self._callers[name if has_room else "(other)"] += 1
        if refusal:
            self.refused(refusal)
        if refusal in TOKEN_REFUSALS:
            self._warn(visit, refusal)
        for observe in self.observers:
            observe(visit, outcome)
        if self._access_log:
            self._access_log.add(visit, outcome, refusal)

    def collect(self) -> Iterator[Metric]:
        calls = CounterMetricFamily("playfield_calls", "Requests, by gRPC status", labels=["method", "outcome"])
        for labels, count in self._calls.copy().items():
            calls.add_metric(labels, count)
        callers = CounterMetricFamily("playfield_caller_calls", "Requests, by caller", labels=["caller"])
        for name, count in self._callers.copy().items():
            callers.add_metric([name], count)
        yield from (calls, callers)

    def _warn(self, visit: Visit, refusal: str) -> None:
        self._unreported += 1
        if time.monotonic() > self._warned_at + _WARNING_SECONDS:
            who = visit.party.name or visit.header("x-forwarded-for") or visit.peer
            why = refusal.replace("_", " ")
            log.warning("refused %s from %s: %s (%d since the last warning)", visit.method, who, why, self._unreported)
            self._unreported, self._warned_at = 0, time.monotonic()


def _show_build(registry: CollectorRegistry, credentials: Credentials) -> None:
    build = {
        "component": credentials.service,
        "version": metadata.version("playfield"),
        "python": platform.python_version(),
        "grpcio": grpc.__version__,
    }
    Info("playfield_build", "What this process runs", registry=registry).info(build)


def _show_credentials(registry: CollectorRegistry, credentials: Credentials) -> None:
    tokens, tls = credentials.tokens, credentials.tls
    stale = Gauge("playfield_secret_stale", "1 while its files cannot be used", ["secret"], registry=registry)
    stale.labels(tokens.what).set_function(lambda: tokens.stale)
    Gauge("playfield_tokens", "Tokens accepted", registry=registry).set_function(lambda: len(tokens.get()))
    if tls:
        stale.labels(tls.what).set_function(lambda: tls.stale)
        expiry = Gauge("playfield_certificate_expiry_timestamp_seconds", "Of the one served", registry=registry)
        expiry.set_function(lambda: tls.get().expires_at or float("nan"))
