"""The memory that a server spends on the requests that it is answering, whichever interface they came by.

A request is charged for each thing that it will cost, before that is spent. One that does not fit is refused.
"""

from contextvars import ContextVar

from playfield.errors import InvalidArgument, Unavailable
from playfield.rpc.callers import Caller

MIB = 1 << 20

# A caller may hold this many times what it leaves free (the dynamic threshold of Choudhury and Hahne, 1998). So
# however many are greedy, there is room for one who asks for little.
_LARGE_SHARE, _SMALL_SHARE = 3, 15
_SMALL_BYTES = MIB


class Budget:
    def __init__(self, size: int) -> None:
        self.free = size
        self.most_for_one = size * _LARGE_SHARE // (_LARGE_SHARE + 1)


class Account:
    """What one call's present request has been charged."""

    __slots__ = ("_budget", "_charged", "_kept", "caller")

    def __init__(self, budget: Budget, caller: Caller) -> None:
        self._budget, self.caller = budget, caller
        self._charged = self._kept = 0

    def charge(self, size: int) -> None:
        budget, total = self._budget, self._charged + size
        if total > budget.most_for_one:
            raise InvalidArgument(
                f"expected a request that needs at most {budget.most_for_one // MIB} MiB once decoded, "
                f"got one that needs {total / MIB:.0f} MiB; send less at a time"
            )
        share = _SMALL_SHARE if total <= _SMALL_BYTES else _LARGE_SHARE
        if self.caller.working + size > share * (budget.free - size):
            raise Unavailable("overloaded: the memory for requests is in use; retry with backoff")
        self._charged = total
        self.caller.working += size
        budget.free -= size

    def settle(self) -> None:
        self.caller.working -= self._charged
        self._budget.free += self._charged
        self._charged = 0

    def keep(self, size: int) -> None:
        self.caller.keep(size - self._kept)
        self._kept = size

    @property
    def is_alone(self) -> bool:
        """Its caller has no other request in progress."""
        return self.caller.working == self._charged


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


def is_alone() -> bool:
    account = current_account.get()
    return account is not None and account.is_alone
