"""The clients of one incarnation, and an account of every step that they sent."""

import logging
import time
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from playfield.errors import NotFound
from playfield.spec import Version

log = logging.getLogger(__name__)

SEEDS_A_CLIENT = 4096
_SEED_BLOCKS = 2**31 // SEEDS_A_CLIENT  # ALE takes seeds as int32.
_FORGET_SECONDS = 600
_SEQUENCE_WINDOW = 4096


@dataclass(eq=False)
class Client:
    id: str
    number: int
    label: str
    first_seed: int
    totals: Counter[str]
    steps: Counter[str] = field(default_factory=Counter)
    seen_at: float = field(default_factory=time.monotonic)
    late: bool = False
    """Its last permit expired."""
    told_finished: bool = False
    _floor: int = 0
    _sequences: set[int] = field(default_factory=set)

    def count(self, outcome: str, steps: int, was: str | None = None) -> None:
        """Adds steps to a field of `StepCounts`: newly sent ones, or ones that were counted under `was`."""
        for counter in (self.steps, self.totals):
            counter[outcome] += steps
            if was:
                counter[was] -= steps
            else:
                counter["sent"] += steps

    def has_sent(self, sequence: int) -> bool:
        return sequence <= self._floor or sequence in self._sequences

    def mark_sent(self, sequence: int) -> None:
        """Numbers may come out of order. Gaps are remembered until a window of later numbers has come."""
        self._sequences.add(sequence)
        if len(self._sequences) > _SEQUENCE_WINDOW:
            self._floor = min(self._sequences) - 1
        while self._floor + 1 in self._sequences:
            self._floor += 1
            self._sequences.remove(self._floor)


class Roster:
    def __init__(self, version: Version, seed: int) -> None:
        self.clients: dict[str, Client] = {}
        self.totals: Counter[str] = Counter()
        self._prefix = f"{version.run}.{version.incarnation}"
        self._first_block = int(np.random.default_rng([seed, version.incarnation]).integers(_SEED_BLOCKS))
        self._joined = 0

    def join(self, label: str) -> Client:
        self.clients = {client.id: client for client in self.heard_within(_FORGET_SECONDS)}
        self._joined += 1
        first_seed = (self._first_block + self._joined) % _SEED_BLOCKS * SEEDS_A_CLIENT
        client = Client(f"{self._prefix}.{self._joined}", self._joined, label[:100], first_seed, self.totals)
        self.clients[client.id] = client
        log.info("client %s joined from %r", client.id, client.label)
        return client

    def find(self, client_id: str) -> Client:
        client = self.clients.get(client_id)
        if client is None:
            raise NotFound(f"client {client_id!r} is not known here; join again")
        client.seen_at = time.monotonic()
        return client

    def heard_within(self, seconds: float) -> list[Client]:
        return [client for client in self.clients.values() if time.monotonic() - client.seen_at < seconds]
