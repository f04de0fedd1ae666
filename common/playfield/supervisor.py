"""A child's line to the launcher that started it: a socket of JSON lines, apart from whatever the child prints."""

import contextlib
import functools
import json
import os
import socket
import struct
import threading
from typing import Any

LINE_VARIABLE = "PLAYFIELD_LAUNCHER_FD"
STARTED_VARIABLE = "PLAYFIELD_STARTED"
"""When the user's command began. A run counts its wall time from there."""
CPU_VARIABLE = "PLAYFIELD_CPU_FD"
"""A file in which the launcher keeps the CPU time of the user's command."""
CPU_FORMAT = struct.Struct("d")
SPEAKER_VARIABLE = "PLAYFIELD_SPEAKER"
"""Set for a child that speaks for its launcher, which then passes on all that it logs."""

CRASHED, REFUSED, STUCK = 1, 2, 3
"""Exit statuses. After a refusal, trying again would not help."""

FOR_USER = {"for_user": True}
"""As a log record's `extra`: a launcher shows it, as it does warnings."""

_sending = threading.Lock()


@functools.cache
def launcher_line() -> socket.socket | None:
    """It is not passed on to anything that this process starts."""
    descriptor = os.environ.pop(LINE_VARIABLE, None)
    if descriptor is None:
        return None
    line = socket.socket(fileno=int(descriptor))
    line.set_inheritable(False)
    return line


def tell_launcher(**message: Any) -> None:
    if line := launcher_line():
        with _sending, contextlib.suppress(OSError):
            line.sendall(json.dumps(message).encode() + b"\n")


def launcher_cpu_seconds() -> float | None:
    """None where no launcher counts them."""
    if CPU_VARIABLE not in os.environ:
        return None
    return float(CPU_FORMAT.unpack(os.pread(int(os.environ[CPU_VARIABLE]), CPU_FORMAT.size, 0))[0])
