"""One call, by whichever listener it came: who makes it, and what became of each of its requests."""

import asyncio
import re
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from playfield.rpc.security import CLIENT_KEY

_LONGEST_HEADER = 128
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}(?:-.*)?")


class Party(NamedTuple):
    """Who shares the server with whom: names share it evenly, and each name's clients share its part."""

    name: str = ""
    """Proved by a token or a certificate."""
    client: str = ""
    """Only claimed."""


class Visit:
    __slots__ = ("_record", "began", "headers", "method", "observations", "party", "peer", "served", "task", "token")

    def __init__(
        self, method: str, peer: str, headers: Mapping[str, Any], record: Callable[["Visit", str, str], None]
    ) -> None:
        self.method, self.peer, self.headers, self._record = method, peer, headers, record
        self.party = Party()
        self.token: str | None = None
        self.task = asyncio.current_task()
        self.began: float | None = None
        """When the request in hand came. None between a stream's requests."""
        self.served: tuple[str, str] | None = None
        """The policy and revision that it was given to."""
        self.observations = 0

    def identify(self, name: str) -> None:
        """A proxy mixes its clients' calls on its own connections, so what it or they say comes first."""
        client = self.header(CLIENT_KEY)
        if not client and (forwarded := self.header("x-forwarded-for")):
            client = f"{forwarded} {self.header('user-agent')}"
        self.party = Party(name, client or self.peer)

    def begin(self) -> None:
        """A request has come."""
        self.began = time.perf_counter()

    def end(self, outcome: str = "OK", refusal: str = "") -> None:
        """Its reply is ready, or it has failed with the status `outcome`."""
        self._record(self, outcome, refusal)
        self.began, self.served, self.observations = None, None, 0

    @property
    def seconds(self) -> float:
        return 0.0 if self.began is None else time.perf_counter() - self.began

    def header(self, name: str) -> str:
        value = self.headers.get(name, "")
        return value[:_LONGEST_HEADER] if isinstance(value, str) else ""

    def trace(self) -> dict[str, str]:
        """The ids by which the caller knows this call."""
        ids = {}
        if parent := _TRACEPARENT.fullmatch(self.header("traceparent")):
            ids = {"traceparent": parent[0], "trace_id": parent[1], "span_id": parent[2]}
        if request_id := self.header("x-request-id"):
            ids["request_id"] = request_id
        return ids


current_visit: ContextVar[Visit | None] = ContextVar("visit", default=None)
"""None in code that the program itself calls."""

_OURSELVES = Party()


def current_party() -> Party:
    visit = current_visit.get()
    return visit.party if visit else _OURSELVES
