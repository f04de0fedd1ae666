"""A line of JSON for each request. A thread writes them, so a slow disk or a full pipe holds up no call."""

import atexit
import json
import logging
import os
import sys
import threading
import time
from collections import deque
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

from prometheus_client import Counter

from playfield.rpc.visits import Visit

log = logging.getLogger(__name__)

MOST_WAITING = 20_000
_FLUSH_SECONDS, _LAST_FLUSH_SECONDS = 0.1, 1.0


class AccessLog:
    def __init__(self, path: Path, dropped: Counter) -> None:
        """The path `-` is standard output."""
        self._path, self._dropped = None if str(path) == "-" else path, dropped
        self._file = self._open()
        self._waiting: deque[dict[str, Any]] = deque()
        self._failing = False
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_writing, name="access log", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def add(self, visit: Visit, outcome: str, refusal: str) -> None:
        if len(self._waiting) >= MOST_WAITING:
            self._dropped.inc()
            return
        line = {
            "time": time.time(),
            "caller": visit.party.name,
            "peer": visit.peer,
            "method": visit.method,
            "outcome": outcome,
            "seconds": round(visit.seconds, 6),
            **visit.trace(),
        }
        if visit.served:
            line |= {"policy": visit.served[0], "revision": visit.served[1], "observations": visit.observations}
        if refusal:
            line["refusal"] = refusal
        if forwarded := visit.header("x-forwarded-for"):
            line["forwarded_for"] = forwarded
        self._waiting.append(line)

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_LAST_FLUSH_SECONDS)

    def _open(self) -> BinaryIO:
        if self._path:
            return self._path.open("ab", buffering=0)
        return open(sys.stdout.fileno(), "wb", buffering=0, closefd=False)

    def _keep_writing(self) -> None:
        while not self._closing.wait(_FLUSH_SECONDS):
            self._flush()
        self._flush()

    def _flush(self) -> None:
        lines = [self._waiting.popleft() for _ in range(len(self._waiting))]
        if not lines:
            return
        try:
            self._follow_rotation()
            data = b"".join(map(_encode, lines))
            while data:
                data = data[self._file.write(data) :]
            self._failing = False
        except OSError as error:
            self._dropped.inc(len(lines))
            if not self._failing:
                log.warning("cannot write the access log: %s", error)
            self._failing = True

    def _follow_rotation(self) -> None:
        if not self._path:
            return
        if not (self._path.exists() and os.path.samestat(self._path.stat(), os.fstat(self._file.fileno()))):
            moved, self._file = self._file, self._open()
            moved.close()


def _encode(line: dict[str, Any]) -> bytes:
    line["time"] = datetime.fromtimestamp(line["time"], UTC).isoformat(timespec="milliseconds")
    return json.dumps(line).encode() + b"\n"
