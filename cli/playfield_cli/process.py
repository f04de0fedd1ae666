"""A service as a process: its event loop, its signals, its allocator and its tie to a launcher."""

import asyncio
import ctypes
import functools
import gc
import os
import platform
import signal
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any

import uvloop

LAUNCHED_AT = "PLAYFIELD_LAUNCHED_AT"
"""Set by the launcher to its own start time. Standard input is then a pipe that closes with the launcher."""

_ORPHAN_SECONDS = 5.0
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8


def keep_freed_memory(megabytes: int) -> None:
    """glibc hands large blocks back to the kernel at once, and faulting them in again is 40% of a training pass."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_TRIM_THRESHOLD, megabytes << 20)
        # The threshold cannot be set above 32 MB, so past that, separate mappings are turned off altogether.
        mallopt(*((_M_MMAP_MAX, 0) if megabytes > 32 else (_M_MMAP_THRESHOLD, megabytes << 19)))


def catch_interrupts() -> threading.Event:
    """Set by Ctrl-C or SIGTERM. A second Ctrl-C interrupts as usual."""
    interrupted = threading.Event()

    def on_signal(number: int, frame: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    return interrupted


@functools.cache
def die_with_launcher() -> None:
    """A second call changes nothing."""

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_ORPHAN_SECONDS)
        os._exit(1)

    if LAUNCHED_AT in os.environ:
        threading.Thread(target=watch, name="lifeline", daemon=True).start()


def run_service(service: Callable[[asyncio.Event, asyncio.Event], Coroutine[Any, Any, None]]) -> None:
    """Calls `service(stop, hurry)`. SIGTERM sets `stop`; Ctrl-C, or a second SIGTERM, sets `hurry` too."""

    async def run() -> None:
        stop, hurry = asyncio.Event(), asyncio.Event()

        def on_signal(number: int) -> None:
            if stop.is_set() or number == signal.SIGINT:
                hurry.set()
            stop.set()

        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
        await service(stop, hurry)

    die_with_launcher()
    # A full collection would otherwise walk every imported module, and stall all callers for tens of milliseconds.
    gc.freeze()
    uvloop.run(run())
