"""What each revision has been asked, and how it answered. Kept as plain numbers, and made into metrics at a scrape."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from playfield.rpc.visits import Visit
from playfield_policy_server.histograms import Histogram

MOST_RETIRED = 32
"""Of the revisions that get no share of the traffic, only this many keep their series."""

Key = tuple[str, str]
"""A policy, and a revision's label."""

# Prometheus sees no increase in a series that begins above zero.
_USUAL_OUTCOMES = ("OK", "UNAVAILABLE", "FAILED_PRECONDITION", "INTERNAL")


@dataclass(slots=True)
class Tally:
    outcomes: Counter[str] = field(default_factory=lambda: Counter(dict.fromkeys(_USUAL_OUTCOMES, 0)))
    answered: defaultdict[str, Histogram] = field(default_factory=lambda: defaultdict(Histogram))
    """By method. A refusal is quick, and would flatter them."""
    failed_seconds: float = 0.0
    observations: int = 0
    games: int = 0
    moved_games: int = 0
    batches: int = 0
    compute_seconds: float = 0.0
    """Summed over requests: a batch's time counts once for each that it held."""
    queue_seconds: float = 0.0
    last_used: float = 0.0


class Usage(Collector):
    """Changed only on the event loop. A scrape, on its own thread, copies what it iterates over."""

    def __init__(self) -> None:
        self.following = False
        """A trainer makes revisions several times a second, so they all count as one."""
        self._tallies: dict[Key, Tally] = {}
        self._serving: set[Key] = set()

    def key(self, policy: str, revision: str) -> Key:
        return policy, "live" if self.following else revision

    def serve(self, revisions: Iterable[Key]) -> None:
        self._serving = {self.key(*revision) for revision in revisions}
        for key in self._serving:
            self.of(*key)
        self._forget()

    def of(self, policy: str, revision: str) -> Tally:
        key = self.key(policy, revision)
        if not (tally := self._tallies.get(key)):
            self._forget()
            tally = self._tallies[key] = Tally()
        return tally

    def peek(self, policy: str, revision: str) -> Tally | None:
        return self._tallies.get(self.key(policy, revision))

    def _forget(self) -> None:
        retired = sorted(self._tallies.keys() - self._serving, key=lambda key: self._tallies[key].last_used)
        for key in retired[: -(MOST_RETIRED - 1)]:
            del self._tallies[key]

    def observe(self, visit: Visit, outcome: str) -> None:
        if not visit.served:
            return
        tally, seconds = self.of(*visit.served), visit.seconds
        tally.outcomes[outcome] += 1
        tally.last_used = time.time()
        if outcome != "OK":
            tally.failed_seconds += seconds
            return
        tally.answered[visit.method].observe(seconds)
        tally.observations += visit.observations

    def collect(self) -> Iterator[Metric]:
        labels, tallies = ["policy", "revision"], self._tallies.copy()
        calls = CounterMetricFamily("playfield_policy_calls", "Requests, by gRPC status", labels=[*labels, "outcome"])
        latency = HistogramMetricFamily(
            "playfield_request_seconds", "From a request's arrival to its reply", labels=[*labels, "method"]
        )
        for key, tally in tallies.items():
            for outcome, count in dict(tally.outcomes).items():
                calls.add_metric([*key, outcome], count)
            for method, timings in tally.answered.copy().items():
                timings.add_to(latency, [*key, method])
        yield from (calls, latency)
        for name, meaning in (
            ("observations", "Observations answered"),
            ("games", "Games begun through Play"),
            ("moved_games", "Games that came to this revision midway, as theirs was withdrawn"),
        ):
            counter = CounterMetricFamily(f"playfield_{name}", meaning, labels=labels)
            for key, tally in tallies.items():
                counter.add_metric(key, getattr(tally, name))
            yield counter
