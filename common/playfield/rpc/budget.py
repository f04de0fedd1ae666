"""The memory that a server spends on the requests that it is answering, whichever interface they came by.

A request is charged for each thing that it will cost, before that is spent. One that does not fit is refused.
"""

from contextvars import ContextVar

from playfield.errors import InvalidArgument, Unavailable
from playfield.rpc.callers import Caller
from playfield.rpc.visits import Party

MIB = 1 << 20

# A caller may hold this many times what it leaves free (the dynamic threshold of Choudhury and Hahne, 1998). So
# however many are greedy, there is room for one who asks for little.
_LARGE_SHARE, _SMALL_SHARE = 3, 15
_SMALL_BYTES = MIB
# All the clients under one name may hold this many times more than one of them.
_NAME_FACTOR = 5


class Budget:
    def __init__(self, size: int) -> None:
        self.free = size
        self.most_for_one = size * _LARGE_SHARE // (_LARGE_SHARE + 1)
        self.working: dict[Party | str, int] = {}
        """What each client, and each name, holds."""

    def has_room(self, party: Party, size: int, share: int) -> bool:
        allowed = share * (self.free - size)
        if self.working.get(party, 0) + size > allowed:
            return False
        return not party.name or self.working.get(party.name, 0) + size <= _NAME_FACTOR * allowed

    def take(self, party: Party, size: int) -> None:
        """A negative size gives back."""
        self.free -= size
        for holder in (party, party.name):
            if held := self.working.pop(holder, 0) + size:
                self.working[holder] = held


class Account:
    """What one call's present request has been charged."""

    __slots__ = ("_budget", "_charged", "_kept", "_party", "caller")

    def __init__(self, budget: Budget, caller: Caller, party: Party | None = None) -> None:
        """Without a `party`, the connection is one."""
        self._budget, self.caller, self._party = budget, caller, party or Party(client=str(id(caller)))
        self._charged = self._kept = 0

    def charge(self, size: int) -> None:
        budget, total = self._budget, self._charged + size
        if total > budget.most_for_one:
            raise InvalidArgument(
                f"expected a request that needs at most {budget.most_for_one // MIB} MiB once decoded, "
                f"got one that needs {total / MIB:.0f} MiB; send less at a time"
            )
        if not budget.has_room(self._party, size, _SMALL_SHARE if total <= _SMALL_BYTES else _LARGE_SHARE):
            raise Unavailable("overloaded: the memory for requests is in use; retry with backoff", reason="memory_full")
        self._charged = total
        budget.take(self._party, size)

    def settle(self) -> None:
        if self._charged:
            self._budget.take(self._party, -self._charged)
            self._charged = 0

    def keep(self, size: int) -> None:
        self.caller.keep(size - self._kept)
        self._kept = size


current_account: ContextVar[Account | None] = ContextVar("account", default=None)
"""None in code that the program itself calls, which nobody is charged for."""


def charge(size: int) -> None:
    """The request being answered is about to need `size` more bytes, until its reply is ready."""
    if account := current_account.get():
        account.charge(size)


def keep(size: int) -> None:
    """The call being answered holds `size` bytes of state between its requests, from now on."""
    if account := current_account.get():
        account.keep(size)
