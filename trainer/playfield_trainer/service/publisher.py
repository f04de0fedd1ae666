"""Hands the newest policy file to each watcher, at that watcher's own pace."""

import asyncio
import hashlib
from collections.abc import AsyncIterator

from playfield.v1.trainer_pb2 import WatchPoliciesResponse

# A watcher takes silence for an outage, so on a slow link each piece must still arrive soon.
_CHUNK_BYTES = 256 << 10
_HEARTBEAT_SECONDS = 1.0


class Publisher:
    def __init__(self) -> None:
        self._chunks: list[WatchPoliciesResponse] = []
        self._changed = asyncio.Event()
        self._closed = self._finished = False

    def publish(self, policy: bytes) -> None:
        self._chunks = [
            WatchPoliciesResponse(data=policy[start : start + _CHUNK_BYTES])
            for start in range(0, len(policy), _CHUNK_BYTES)
        ]
        self._chunks[-1].sha256 = hashlib.sha256(policy).digest()
        self._wake()

    def close(self, *, finished: bool = False) -> None:
        """Ends each watch once it has the newest policy."""
        self._closed, self._finished = True, finished
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def watch(self) -> AsyncIterator[WatchPoliciesResponse]:
        sent: list[WatchPoliciesResponse] = []
        while True:
            if self._chunks and self._chunks is not sent:
                sent = self._chunks
                for chunk in sent:
                    yield chunk
            elif self._closed:
                if self._finished:
                    yield WatchPoliciesResponse(finished=True)
                return
            else:
                try:
                    async with asyncio.timeout(_HEARTBEAT_SECONDS):
                        await self._changed.wait()
                except TimeoutError:
                    yield WatchPoliciesResponse()
