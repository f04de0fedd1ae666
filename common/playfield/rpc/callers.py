"""The memory that a server's connections hold outside any request: uploads, idle streams and unread replies.

gRPC buffers an upload out of our sight, and in Python it has no limit on their sum and no way to drop a call whose
reply is not being read. But the kernel knows how much each connection has sent, and can end one.
"""

import asyncio
import logging
import resource
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field

from playfield.errors import Unavailable
from playfield.rpc import sockets

log = logging.getLogger(__name__)

CALL_BYTES = CONNECTION_BYTES = 24 << 10
"""What gRPC and asyncio hold for one that is idle."""

_STRANGERS_BYTES = 64 << 20
_MOST_CONNECTIONS = 4096
_GLANCE_SECONDS, _CENSUS_SECONDS, _WARNING_SECONDS = 0.02, 2.0, 10.0
_LARGE_SHARES, _LONG_SILENCE_SECONDS = 4, 10.0
_NEWCOMER_SILENCE_SECONDS = 2.0
_GROWTH_BYTES = 16 << 20
# Freed memory can fill again unseen, but not without work. So a census also follows this many times its own cost in
# CPU time: seldom as a rule, and often for a while after connections were closed.
_CALM_SPACING, _ALERT_SPACING, _ALERT_SECONDS = 200, 5, 30.0


def most_connections() -> int:
    """Half of the process's descriptors at the most, so that it can always open a file."""
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _MOST_CONNECTIONS if descriptors == resource.RLIM_INFINITY else min(_MOST_CONNECTIONS, descriptors // 2)


@dataclass(eq=False, slots=True)
class Caller:
    """One connection."""

    most_kept: int
    trusted: bool
    kept: int = 0
    """For its open calls, their state and their unsent replies."""
    delivered: int = 0
    """Of the bytes that it has sent, those that gRPC no longer holds."""
    active_at: float = field(default_factory=lambda: time.monotonic() - _NEWCOMER_SILENCE_SECONDS)
    """When its last message came. One that has sent none yet comes after those that have."""
    weight: int = 0
    certified: str | None = None
    """The name in its certificate, once that has been looked up."""

    def keep(self, size: int) -> None:
        if size > 0 and self.kept + size > self.most_kept:
            raise Unavailable(
                "overloaded: this connection has too many calls open; retry with backoff", reason="too_many_calls"
            )
        self.kept += size

    def heard(self, size: int) -> None:
        # With a generous allowance for the framing of HTTP/2 and TLS.
        self.delivered += size + size // 128 + 128
        if size:
            self.active_at = time.monotonic()


class Callers:
    """Hangs up on connections when together they hold too much."""

    def __init__(self, size: int, guarded: bool, refused: Callable[[str, int], None]) -> None:
        """If the server is `guarded` by a token, the connections that have not shown it share a small part."""
        self._size, self._guarded, self._refused = size, guarded, refused
        self._callers: dict[str, Caller] = {}
        self._ports: list[int] = []
        self._glanced_at = self._counted_at = self._warned_at = self._alert_until = 0.0
        self._measured_at_cpu = self._due_at_cpu = 0.0
        self._least_resident = 0

    def find(self, peer: str) -> Caller:
        if peer not in self._callers:
            self._callers[peer] = Caller(most_kept=self._size * 3 // 4, trusted=not self._guarded)
        return self._callers[peer]

    def watch(self, port: int) -> None:
        """For as long as the server that holds this object lasts."""
        self._ports.append(port)
        if len(self._ports) > 1:
            return
        loop, alive = asyncio.get_running_loop(), weakref.ref(self)

        def tick() -> None:
            if callers := alive():
                loop.call_later(_GLANCE_SECONDS, tick)
                callers.glance()

        tick()

    def glance(self) -> None:
        """Cheap enough to call for each message, as the timer is late just when the server is busy."""
        now = time.monotonic()
        if now < self._glanced_at + _GLANCE_SECONDS / 2:
            return
        self._glanced_at, cpu = now, time.process_time()
        overdue = now > self._counted_at + _CENSUS_SECONDS
        # Nothing comes in without work.
        if cpu < self._measured_at_cpu + _GLANCE_SECONDS and not overdue:
            return
        self._measured_at_cpu, resident = cpu, sockets.resident_bytes()
        self._least_resident = min(self._least_resident, resident)
        if overdue or resident > self._least_resident + _GROWTH_BYTES or cpu > self._due_at_cpu:
            self._least_resident, self._counted_at = resident, now
            began = time.thread_time()
            self._census()
            spacing = _ALERT_SPACING if now < self._alert_until else _CALM_SPACING
            self._due_at_cpu = time.process_time() + spacing * (time.thread_time() - began)

    def _census(self) -> None:
        found = {self.find(accepted.peer): accepted for accepted in sockets.accepted_on(*self._ports)}
        self._callers = {peer: caller for peer, caller in self._callers.items() if caller in found or caller.kept}
        for caller, accepted in found.items():
            caller.delivered = min(caller.delivered, accepted.received)
            caller.weight = CONNECTION_BYTES + caller.kept + accepted.received - caller.delivered

        strangers = [caller for caller in found if not caller.trusted]
        leaving = _excess(strangers, _STRANGERS_BYTES, most_connections() // 2)
        leaving |= _excess([caller for caller in found if caller not in leaving], self._size, most_connections())
        if not leaving:
            return
        for caller in leaving:
            sockets.hang_up(found[caller])
        self._refused("connection_closed", len(leaving))
        self._alert_until = self._counted_at + _ALERT_SECONDS
        if self._counted_at > self._warned_at + _WARNING_SECONDS:
            self._warned_at = self._counted_at
            heaviest = found[max(leaving, key=lambda caller: caller.weight)].peer
            log.warning("connections hold too much, so %d were closed, among them %s", len(leaving), heaviest)


def _excess(callers: list[Caller], size: int, count: int) -> set[Caller]:
    """Those who must go for the rest to fit: any that hold a large share, then those that hold most to least use."""
    now = time.monotonic()

    def blame(caller: Caller) -> tuple[int, float]:
        silence = min(now - caller.active_at, _LONG_SILENCE_SECONDS)
        return caller.weight * _LARGE_SHARES // size, caller.weight * (silence + _GLANCE_SECONDS)

    held, leaving = sum(caller.weight for caller in callers), set[Caller]()
    for caller in sorted(callers, key=blame, reverse=True):
        if held <= size and len(callers) - len(leaving) <= count:
            break
        leaving.add(caller)
        held -= caller.weight
    return leaving
