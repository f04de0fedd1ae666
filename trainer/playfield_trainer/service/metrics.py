"""The trainer's Prometheus metrics: its status, read when it is scraped."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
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
        yield slowest
        yield from _step_counts("playfield", [], [([], status.steps)])
        yield from _step_counts(
            "playfield_client", ["client"], [([one.client_id], one.steps) for one in status.clients]
        )


def _step_counts(prefix: str, labels: list[str], rows: list[tuple[list[str], StepCounts]]) -> Iterator[Metric]:
    """Each step that was sent is either pending or under one outcome, so sums are true."""
    settled = CounterMetricFamily(f"{prefix}_steps", "What became of the steps sent", labels=[*labels, "outcome"])
    pending = GaugeMetricFamily(f"{prefix}_pending_steps", "Steps that are queued or being learned", labels=labels)
    for values, counts in rows:
        pending.add_metric(values, counts.pending)
        for outcome in ("learned", "duplicate", "stale", "rejected"):
            settled.add_metric([*values, outcome], getattr(counts, outcome))
    yield from (settled, pending)


def status_registry(status: Callable[[], GetStatusResponse]) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Status(status))
    return registry
