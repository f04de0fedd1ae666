"""The trainer's Prometheus metrics: its status, read when it is scraped."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from playfield.v1.trainer_pb2 import GetStatusResponse, StageSeconds, StepCounts


class _Status(Collector):
    def __init__(self, status: Callable[[], GetStatusResponse]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        yield GaugeMetricFamily("playfield_run_steps", "Steps learned in the whole run", status.spec.steps)
        yield GaugeMetricFamily("playfield_steps_per_second", "Over the last 10 s", status.steps_per_second)
        yield GaugeMetricFamily("playfield_policy_lag", "Updates between acting and learning", status.policy_lag)
        if status.HasField("score"):
            yield GaugeMetricFamily("playfield_score", "The mean of the last 20 games", status.score)
        slowest = GaugeMetricFamily(
            "playfield_slowest_stage", "1 for the stage that clients wait on most", labels=["stage"]
        )
        for stage in StageSeconds.DESCRIPTOR.fields_by_name:
            slowest.add_metric([stage], stage == status.slowest_stage)
        totals = GaugeMetricFamily("playfield_steps", "What became of the steps sent", labels=["outcome"])
        clients = GaugeMetricFamily("playfield_client_steps", "The same, for each client", labels=["client", "outcome"])
        for outcome in StepCounts.DESCRIPTOR.fields_by_name:
            totals.add_metric([outcome], getattr(status.steps, outcome))
            for client in status.clients:
                clients.add_metric([client.client_id, outcome], getattr(client.steps, outcome))
        yield from (slowest, totals, clients)


def status_registry(status: Callable[[], GetStatusResponse]) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Status(status))
    return registry
