"""Loads policy files, one at a time and each only after its trial, and remembers those that were refused."""

import asyncio
import hashlib
import math
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from playfield.errors import InvalidArgument, PlayfieldError, Unavailable
from playfield.threads import Lane
from playfield_policy_server.inference.model import Model, load_model
from playfield_policy_server.memory import MIB, largest_file
from playfield_policy_server.metrics import Metrics
from playfield_policy_server.sources.layout import File, read_regular
from playfield_policy_server.sources.trials import Request, Trials

_RETRY_SECONDS = 5.0
# Longer than between a live run's checkpoints, so that one process tries them all.
_IDLE_SECONDS = 30.0


class Loaded(NamedTuple):
    file: File
    model: Model
    memory: int


class Loader:
    def __init__(self, metrics: Metrics, report: Callable[[str], None]) -> None:
        self._metrics, self._report = metrics, report
        self._trials, self._lane, self._turn = Trials(), Lane(1, "loading"), asyncio.Lock()
        self._refused: dict[File, float] = {}
        """Until when."""
        self._idle: asyncio.TimerHandle | None = None

    def is_refused(self, file: File) -> bool:
        return time.monotonic() < self._refused.get(file, 0)

    def forget_all_but(self, present: Callable[[], Collection[File]]) -> None:
        if self._refused:
            self._refused = {file: self._refused[file] for file in present() if file in self._refused}

    async def load(self, file: File, name: str, revision: str, room: Callable[[], int]) -> Loaded | None:
        """None if it is refused. `room` gives the memory that it may take, and is asked when its turn has come."""
        async with self._turn:
            if self.is_refused(file):
                return None
            if self._idle:
                self._idle.cancel()
            free = room()
            try:
                return await self._lane.run(lambda: self._load(file, name, revision, free))
            except Exception as error:
                self._refuse(file, error)
                return None
            finally:
                self._idle = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._trials.close)

    def _load(self, file: File, name: str, revision: str, room: int) -> Loaded:
        most_bytes = largest_file()
        if file.size <= most_bytes:
            _check_room(file.size, room)
        verdict = self._trials.run(Request(file.path, most_bytes))
        _check_room(verdict.memory, room)
        data = read_regular(file.path, most_bytes)
        if hashlib.sha256(data).hexdigest() != verdict.digest:
            raise Unavailable("it changed while it was read")
        model = load_model(data, name, revision or verdict.digest[:12])
        model.quick &= verdict.quick
        return Loaded(file, model, verdict.memory)

    def _refuse(self, file: File, error: Exception) -> None:
        cause = error.strerror if isinstance(error, OSError) else str(error) or type(error).__name__
        if file not in self._refused:
            self._metrics.load_failures.inc()
            self._report(f"cannot use {file.path}: {cause}")
        lasting = isinstance(error, InvalidArgument)
        self._refused[file] = math.inf if lasting else time.monotonic() + _RETRY_SECONDS

    def close(self) -> None:
        if self._idle:
            self._idle.cancel()
        self._trials.close()
        self._lane.close()


def _check_room(size: int, room: int) -> None:
    if size > room:
        raise PlayfieldError(f"it needs {size / MIB:.0f} MiB, and the other policies leave {room / MIB:.0f} MiB")
