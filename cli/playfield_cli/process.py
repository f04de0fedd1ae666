"""A command as a process: its signals, its event loop, its allocator and its tie to a launcher."""

import asyncio
import contextlib
import ctypes
import gc
import os
import platform
import signal
import threading
import traceback
from collections.abc import Callable, Coroutine
from types import FrameType
from typing import Any, TypeVar

from playfield.supervisor import CRASHED, launcher_line
from playfield.watchdog import moved, watched
from playfield_lab.launch.child import Stop

T = TypeVar("T")

_CTRL_C_SECONDS, _ORPHAN_SECONDS = 9.0, 5.0
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8

_received: list[int] = []


def keep_freed_memory(megabytes: int) -> None:
    """glibc hands large blocks back to the kernel at once, and faulting them in again is 40% of a training pass."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_TRIM_THRESHOLD, megabytes << 20)
        # The threshold cannot be set above 32 MB, so past that, separate mappings are turned off altogether.
        mallopt(*((_M_MMAP_MAX, 0) if megabytes > 32 else (_M_MMAP_THRESHOLD, megabytes << 19)))


def stopped_status() -> int:
    """How a command exits when a signal has stopped it with its work unfinished, as a shell would report it."""
    return 128 + (_received[0] if _received else signal.SIGINT)


def exit_within(seconds: float, status: int | None = None) -> None:
    """Whatever is blocked by then."""
    timer = threading.Timer(seconds, os._exit, [stopped_status() if status is None else status])
    timer.daemon = True
    timer.start()


def _interrupt(number: int, frame: FrameType | None) -> None:
    # A library's C++ half turns an exception during its import into an ImportError, or crashes on it.
    if any(outer.f_code.co_filename.startswith("<frozen importlib") for outer, _ in traceback.walk_stack(frame)):
        os._exit(stopped_status())
    exit_within(_CTRL_C_SECONDS)
    raise KeyboardInterrupt


def interrupt_on_ctrl_c() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)


def on_stop(handle: Callable[[bool], object]) -> None:
    """Calls `handle(hurry)` on SIGTERM, SIGHUP and Ctrl-C. Ctrl-C, or a second signal, is a hurry.

    A second Ctrl-C interrupts as usual.
    """

    def on_signal(number: int, frame: object) -> None:
        _received.append(number)
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, _interrupt)
            exit_within(_CTRL_C_SECONDS)
        handle(number == signal.SIGINT or len(_received) > 1)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    # Unless nohup asks otherwise.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, on_signal)


def stop_on_signals() -> Stop:
    stop = Stop()

    def handle(hurry: bool) -> None:
        stop.asked, stop.hurry = True, hurry

    on_stop(handle)
    return stop


def die_with_launcher() -> None:
    line = launcher_line()

    def watch() -> None:
        assert line
        with contextlib.suppress(OSError):
            line.recv(1)
        exit_within(_ORPHAN_SECONDS, CRASHED)
        os.kill(os.getpid(), signal.SIGTERM)

    if line:
        threading.Thread(target=watch, name="lifeline", daemon=True).start()


def run_service(service: Callable[[asyncio.Event, asyncio.Event], Coroutine[Any, Any, T]]) -> T:
    """Calls `service(stop, hurry)`, which signals set."""
    import uvloop

    async def show_life() -> None:
        while True:
            moved()
            await asyncio.sleep(0.5)

    async def run() -> T:
        loop, stop, hurry = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()

        def handle(in_a_hurry: bool) -> None:
            for event in (hurry, stop) if in_a_hurry else (stop,):
                if not loop.is_closed():
                    loop.call_soon_threadsafe(event.set)

        on_stop(handle)
        life = asyncio.create_task(show_life())
        try:
            return await service(stop, hurry)
        finally:
            life.cancel()

    # A full collection would otherwise walk every imported module, and stall all callers for tens of milliseconds.
    gc.freeze()
    with watched("the event loop"):
        return uvloop.run(run())
