"""The policy server's Prometheus metrics. Those that every server has are in `playfield.rpc.records`."""

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, InfoMetricFamily, Metric

from playfield_policy_server.histograms import Histogram
from playfield_policy_server.inference.model import Model
from playfield_policy_server.usage import Usage


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.usage = Usage()
        registry.register(self.usage)
        self.ready = Gauge("playfield_ready", "1 while it has a policy and is not draining", registry=registry)
        self.queued = Gauge("playfield_queued_observations", "Observations waiting", registry=registry)
        self.streams = Gauge("playfield_open_streams", "Streams that are open", registry=registry)
        self.queue_seconds, self.compute_seconds = Histogram(), Histogram()
        self.batch_size = Histogram((1, 2, 4, 8, 16))
        self.load_failures = Counter("playfield_load_failures", "Policy files refused", registry=registry)
        self._served: Mapping[Model, float] = {}
        registry.register(self)

    def show_policies(self, shares: Mapping[Model, float]) -> None:
        self._served = shares
        self.usage.serve((model.name, model.revision) for model in shares)

    def collect(self) -> Iterator[Metric]:
        yield self.queue_seconds.add_to(HistogramMetricFamily("playfield_queue_seconds", "A call's wait"))
        yield self.compute_seconds.add_to(HistogramMetricFamily("playfield_compute_seconds", "A batch's run"))
        yield self.batch_size.add_to(HistogramMetricFamily("playfield_batch_size", "Observations in a batch"))
        labels = ["policy", "revision"]
        steps = GaugeMetricFamily("playfield_policy_steps", "Steps that it was trained for", labels=labels)
        shares = GaugeMetricFamily("playfield_policy_share", "Its fraction of the new traffic", labels=labels)
        about = InfoMetricFamily("playfield_policy", "What it is", labels=labels)
        for model, share in self._served.items():
            key = self.usage.key(model.name, model.revision)
            steps.add_metric(key, model.spec.steps)
            shares.add_metric(key, share)
            about.add_metric(key, {"game": model.spec.game.name, "precision": model.precision})
        yield from (steps, shares, about)
