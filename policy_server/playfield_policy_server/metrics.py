"""The policy server's Prometheus metrics. Those that every server has are in `playfield.rpc.records`."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from playfield_policy_server.inference.model import Model
from playfield_policy_server.usage import SECONDS, Usage


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.usage = Usage()
        registry.register(self.usage)
        self.queued = Gauge("playfield_queued_observations", "Observations waiting", registry=registry)
        self.streams = Gauge("playfield_open_streams", "Streams that are open", registry=registry)
        self.queue_seconds = Histogram("playfield_queue_seconds", "A call's wait", buckets=SECONDS, registry=registry)
        self.compute_seconds = Histogram(
            "playfield_compute_seconds", "A batch's run", buckets=SECONDS, registry=registry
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
