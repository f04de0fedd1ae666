"""What every call goes through, by whichever listener it came: the token, the budget and the records."""

import asyncio
import contextlib
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import grpc

from playfield.data.images import MAX_MESSAGE_BYTES
from playfield.errors import PlayfieldError, StreamEnded, Unauthenticated
from playfield.rpc.budget import Account, Budget
from playfield.rpc.callers import Caller, Callers
from playfield.rpc.credentials import Credentials
from playfield.rpc.records import Records
from playfield.rpc.rereading import REREAD_SECONDS
from playfield.rpc.security import ServerSecurity, Service, token_variable
from playfield.rpc.tokens import WITHDRAWN
from playfield.rpc.visits import Visit, current_visit

_MESSAGES_IN_MEMORY = 10


def _outcome_of(error: BaseException) -> tuple[str, str]:
    """Its status, and the reason if it is a refusal."""
    if isinstance(error, PlayfieldError):
        return error.status, error.reason
    if isinstance(error, MemoryError):
        return "UNAVAILABLE", "memory_full"
    caller_left = isinstance(error, asyncio.CancelledError | ConnectionError | grpc.aio.BaseError)
    return "CANCELLED" if caller_left else "INTERNAL", ""


class Gate:
    def __init__(self, service: Service, security: ServerSecurity, memory: int) -> None:
        """`memory` is three fifths for the requests in progress, and the rest for all else that connections hold."""
        self.credentials = Credentials(service, security)
        self.records = Records(self.credentials, security.access_log)
        self.most_bytes = min(memory // _MESSAGES_IN_MEMORY, MAX_MESSAGE_BYTES)
        self.budget = Budget(memory * 3 // 5)
        self.guarded = bool(self.credentials.tokens.get())
        self.callers = Callers(memory * 2 // 5, self.guarded, self.records.refused)
        self._tokens = self.credentials.tokens.get()
        self._streams: set[Visit] = set()
        self._withdrawn: set[Visit] = set()

    def watch(self, port: int) -> None:
        """For as long as the server that holds this object lasts."""
        self.callers.watch(port)
        loop, alive = asyncio.get_running_loop(), weakref.ref(self)

        def tick() -> None:
            if gate := alive():
                loop.call_later(REREAD_SECONDS, tick)
                gate._follow_files()

        tick()

    @contextlib.contextmanager
    def visit(
        self, method: str, peer: str, headers: Mapping[str, Any], *, stream: bool = False, certified: str = ""
    ) -> Iterator[Visit]:
        """Surrounds a call. It raises Unauthenticated on entry, or in a stream when its token is withdrawn.

        `method` becomes a label, so no caller may choose it. `headers` have names in lower case. `certified` is the
        name in the client's certificate. A stream calls `begin` and `end` of the visit for each request.
        """
        visit = Visit(method, peer, headers, self.records.request)
        outer = current_visit.get()
        current_visit.set(visit)
        if not stream:
            visit.begin()
        try:
            visit.identify(self._name_of(visit) if self.guarded else certified)
            if stream:
                self._streams.add(visit)
            yield visit
        except BaseException as error:
            self._failed(visit, error)
            raise
        else:
            if visit.began is not None:
                visit.end()
        finally:
            current_visit.set(outer)
            self._streams.discard(visit)
            self._withdrawn.discard(visit)

    def account(self, visit: Visit, connection: Caller) -> Account:
        return Account(self.budget, connection, visit.party)

    def _failed(self, visit: Visit, error: BaseException) -> None:
        cancelled = isinstance(error, asyncio.CancelledError)
        if cancelled and visit in self._withdrawn and visit.task and not visit.task.uncancel():
            visit.end(Unauthenticated.status, "withdrawn_token")
            raise Unauthenticated(WITHDRAWN) from None
        outcome, refusal = _outcome_of(error)
        hung_up_between_requests = outcome == "CANCELLED" and visit.began is None
        if not (hung_up_between_requests or isinstance(error, StreamEnded)):
            visit.end(outcome, refusal)

    def _name_of(self, visit: Visit) -> str:
        scheme, _, offered = str(visit.headers.get("authorization")).partition(" ")
        advice = f"missing or wrong token; set {token_variable(self.credentials.service)}"
        if scheme.lower() != "bearer":
            raise Unauthenticated(advice, reason="missing_token")
        tokens = self.credentials.tokens
        # The caller may have seen the new file a moment before us.
        name = tokens.get().name_of(offered) or tokens.get_fresh().name_of(offered)
        if not name:
            raise Unauthenticated(advice)
        visit.token = offered
        return name

    def _follow_files(self) -> None:
        if self.credentials.tls:
            self.credentials.tls.get_fresh()
        before, self._tokens = self._tokens, self.credentials.tokens.get_fresh()
        if self._tokens is before:
            return
        for visit in self._streams - self._withdrawn:
            if visit.task and not self._tokens.name_of(visit.token):
                self._withdrawn.add(visit)
                visit.task.cancel()
