"""The blocking client of the policy server: the asyncio client, on a thread that all instances share."""

import asyncio
import functools
import threading
from collections.abc import Callable, Coroutine, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from playfield.client.asynchronous import AsyncPolicyClient
from playfield.client.session import BaseSession
from playfield.errors import PlayfieldError
from playfield.rpc.channels import claim_grpc

P = ParamSpec("P")
T = TypeVar("T")

_starting = threading.Lock()


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    # uvloop is faster, but the client alone does not need it.
    loop: asyncio.AbstractEventLoop = import_module("uvloop" if find_spec("uvloop") else "asyncio").new_event_loop()
    threading.Thread(target=loop.run_forever, name="playfield-client", daemon=True).start()
    return loop


def _wait(work: Coroutine[Any, Any, T]) -> T:
    try:
        claim_grpc()
    except PlayfieldError:
        work.close()
        raise
    with _starting:
        loop = _loop()
    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        return future.result()
    except KeyboardInterrupt:
        future.cancel()
        raise


def _blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _wait(method(self._inner, *args, **kwargs))

    return call


class Session:
    """See `BaseSession`."""

    def __init__(self, inner: BaseSession) -> None:
        self._inner = inner

    step = _blocking(BaseSession.step)
    end_game = _blocking(BaseSession.end_game)

    def close(self) -> None:
        _wait(self._inner.close())

    @property
    def training_finished(self) -> bool:
        return self._inner.training_finished

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class PolicyClient:
    """Takes the arguments of `AsyncPolicyClient`. Threads may share one."""

    def __init__(self, addresses: str | Sequence[str], **options: Any) -> None:
        async def connect() -> AsyncPolicyClient:
            return AsyncPolicyClient(addresses, **options)

        self._inner = _wait(connect())

    act = _blocking(AsyncPolicyClient.act)
    describe = _blocking(AsyncPolicyClient.describe)
    spec = _blocking(AsyncPolicyClient.spec)
    close = _blocking(AsyncPolicyClient.close)

    def play(self, game: str = "", **options: Any) -> Session:
        """Takes the arguments of `AsyncPolicyClient.play`."""
        return Session(self._inner.play(game, **options))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
