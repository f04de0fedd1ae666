"""Sharing a server among its callers: names take turns, and so do the clients under each name."""

from collections import OrderedDict, deque
from typing import Generic, TypeVar

from playfield.rpc.visits import Party

T = TypeVar("T")


class Turns(Generic[T]):
    """A queue in which no party waits behind another's backlog."""

    def __init__(self) -> None:
        self._names: OrderedDict[str, OrderedDict[str, deque[T]]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._names)

    def clear(self) -> None:
        self._names.clear()

    def _line(self, party: Party) -> deque[T]:
        if party.name not in self._names:
            self._names[party.name] = OrderedDict()
        clients = self._names[party.name]
        if party.client not in clients:
            clients[party.client] = deque()
        return clients[party.client]

    def add(self, party: Party, item: T) -> None:
        self._line(party).append(item)

    def put_back(self, party: Party, item: T) -> None:
        """It will be the next to be taken."""
        self._line(party).appendleft(item)
        self._names.move_to_end(party.name, last=False)
        self._names[party.name].move_to_end(party.client, last=False)

    def take(self) -> T:
        name, clients = self._names.popitem(last=False)
        client, line = clients.popitem(last=False)
        item = line.popleft()
        if line:
            clients[client] = line
        if clients:
            self._names[name] = clients
        return item


class Backlog:
    """How many observations each party has waiting. Once the limit is reached, only the modest may add more."""

    def __init__(self, limit: int) -> None:
        self.total, self._limit = 0, limit
        self._names: dict[str, dict[str, int]] = {}
        self._name_totals: dict[str, int] = {}

    def add(self, party: Party, count: int) -> None:
        """A negative count takes away."""
        name, client = party
        self.total += count
        self._name_totals[name] = self._name_totals.get(name, 0) + count
        clients = self._names.setdefault(name, {})
        if held := clients.pop(client, 0) + count:
            clients[client] = held
        elif not clients:
            del self._names[name], self._name_totals[name]

    def has_room(self, party: Party) -> bool:
        if self.total < self._limit:
            return True
        name_total, name_share = self._name_totals.get(party.name, 0), self._limit / len(self._names)
        if name_total < name_share:
            return True
        clients = self._names[party.name]
        is_modest = clients.get(party.client, 0) < name_share / (len(clients) + 1)
        # A client's id costs nothing, so there must be an end to modest newcomers too.
        return is_modest and name_total - max(clients.values()) < 2 * name_share
