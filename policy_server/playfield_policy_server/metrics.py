"""The policy server's Prometheus metrics."""

import functools
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from playfield_policy_server.inference.model import Model

_SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        calls = Counter("playfield_calls", "Requests, by gRPC status", ["method", "outcome"], registry=registry)
        # Finding a labelled counter costs more than adding to it.
        self.calls = functools.cache(calls.labels)
        self.queued = Gauge("playfield_queued_observations", "Observations waiting", registry=registry)
        self.streams = Gauge("playfield_open_streams", "Streams that are open", registry=registry)
        self.queue_seconds = Histogram("playfield_queue_seconds", "A call's wait", buckets=_SECONDS, registry=registry)
        self.compute_seconds = Histogram(
            "playfield_compute_seconds", "A batch's run", buckets=_SECONDS, registry=registry
        )
        self.batch_size = Histogram(
            "playfield_batch_size", "Observations in a batch", buckets=(1, 2, 4, 8, 16), registry=registry
        )
        self.load_failures = Counter("playfield_load_failures", "Policy files refused", registry=registry)
        self._policies = Gauge(
            "playfield_policy_steps",
            "Steps that each current policy was trained for",
            ["policy", "revision"],
            registry=registry,
        )

    def show_policies(self, models: Iterable[Model]) -> None:
        self._policies.clear()
        for model in models:
            self._policies.labels(model.name, model.revision).set(model.spec.steps)
