"""A `playfield` command as a child process: the one way to start, watch, restart and stop one."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

from playfield.errors import PlayfieldError
from playfield.supervisor import LINE_VARIABLE, REFUSED, STUCK
from playfield.watchdog import Stalls
from playfield_lab.launch.notes import Notes, Throttle

RESTARTS, _RESTART_WINDOW_SECONDS = 5, 600.0
STOP_SECONDS, _HURRIED_STOP_SECONDS = 120.0, 7.5
_LONGEST_LINE = 2000
# A child's own watchdog goes first, since it can say where the child is stuck.
_SILENCE_MARGIN_SECONDS = 2.0


@dataclass
class Stop:
    """A wish that the work end, which a signal handler or another thread may set."""

    asked: bool = False
    hurry: bool = False
    """Someone is waiting at a terminal."""


class Restarts:
    def __init__(self) -> None:
        self._deaths: deque[float] = deque(maxlen=RESTARTS)

    def allow(self, death: str, notes: Notes) -> None:
        """Raises if there have been too many."""
        now = time.monotonic()
        if len(self._deaths) == RESTARTS and now - self._deaths[0] < _RESTART_WINDOW_SECONDS:
            raise PlayfieldError(f"{death} after {RESTARTS} restarts")
        self._deaths.append(now)
        notes.add(f"{death}; restarting it")


class Child:
    def __init__(
        self,
        name: str,
        arguments: Sequence[str],
        variables: Mapping[str, str],
        notes: Notes,
        *,
        stall_seconds: float = Stalls.stall_seconds,
        files: Sequence[int] = (),
        own_output: bool = False,
        module: str = "playfield_cli",
    ) -> None:
        """It inherits `files`. With `own_output`, what it prints goes into `notes` without its name."""
        self.name, self._notes, self._prefix = name, notes, "" if own_output else f"{name}: "
        # -P: a folder in the working directory must not shadow one of our packages.
        self._command = [sys.executable, "-P", "-m", module, *arguments]
        self._variables, self._files = {**os.environ, **variables}, files
        self._silence_limit = stall_seconds + _SILENCE_MARGIN_SECONDS if stall_seconds else float("inf")
        self._restarts = Restarts()
        self._ended_cpu_seconds = 0.0
        self.result: Any = None
        self._start()

    def _start(self) -> None:
        self._error, self._silence, self._looked_at = "", 0.0, time.monotonic()
        self._line, theirs = socket.socketpair()
        with theirs:
            # A group of its own keeps Ctrl-C from reaching it: the launcher stops the children in order.
            self._process = subprocess.Popen(
                self._command,
                env={**self._variables, LINE_VARIABLE: str(theirs.fileno()), "PYTHONUNBUFFERED": "1"},
                pass_fds=[theirs.fileno(), *self._files],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                process_group=0,
            )
        self._readers = [
            threading.Thread(target=self._read_messages, args=[self._line.makefile("rb")], daemon=True),
            threading.Thread(target=self._read_output, args=[self._process.stdout], daemon=True),
        ]
        for reader in self._readers:
            reader.start()

    def _read_messages(self, line: IO[bytes]) -> None:
        with line:
            for text in line:
                self._silence = 0.0
                # A child that is killed can leave half a message.
                with contextlib.suppress(ValueError):
                    self._hear(json.loads(text))

    def _hear(self, message: Mapping[str, Any]) -> None:
        self._error, self.result = message.get("error", self._error), message.get("result", self.result)
        if "note" in message:
            self._notes.add(message["note"])
        if "problem" in message:
            self._notes.add(self._prefix + message["problem"])

    def _read_output(self, output: IO[str]) -> None:
        throttle = Throttle(self._prefix, self._notes)
        with output:
            while text := output.readline(_LONGEST_LINE):
                throttle.add(text.rstrip())
        throttle.flush()

    def _signal_group(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)

    def _reap(self, options: int) -> None:
        pid, status, usage = os.wait4(self._process.pid, options)
        if pid:
            self._process.returncode = os.waitstatus_to_exitcode(status)
            self._ended_cpu_seconds += usage.ru_utime + usage.ru_stime
            # Whatever its game started goes with it.
            self._signal_group(signal.SIGKILL)
            for reader in self._readers:
                reader.join(0.5)
            self._line.close()

    @property
    def cpu_seconds(self) -> float:
        """Of every start, this one included."""
        import psutil

        if self._process.returncode is None:
            with contextlib.suppress(psutil.Error):
                times = psutil.Process(self._process.pid).cpu_times()
                return self._ended_cpu_seconds + times.user + times.system + times.children_user + times.children_system
        return self._ended_cpu_seconds

    def has_ended(self) -> bool:
        """One that has gone silent is ended here."""
        if self._process.returncode is None:
            self._reap(os.WNOHANG)
        now = time.monotonic()
        # Time that we spent suspended ourselves is not the child's silence.
        self._silence, self._looked_at = self._silence + min(now - self._looked_at, 1.0), now
        if self._process.returncode is None and self._silence > self._silence_limit:
            self._notes.add(
                f"the {self.name} has been silent for {self._silence:.0f} s; if it is only slow, raise --stall-seconds"
            )
            self.kill()
            self._process.returncode = STUCK
        return self._process.returncode is not None

    def status(self) -> int | None:
        """The exit status, if it has ended. If it refused to go on, its reason is raised."""
        if self.has_ended() and self._process.returncode == REFUSED and self._error:
            raise PlayfieldError(self._error)
        return self._process.returncode

    @property
    def death(self) -> str:
        status = self._process.returncode
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        cause = f" ({self._error})" if self._error else ""
        return f"the {self.name} {'was stuck' if status == STUCK else how}{cause}"

    def restart(self) -> None:
        self._restarts.allow(self.death, self._notes)
        self._start()

    def signal(self, number: int) -> None:
        if self._process.returncode is None:
            os.kill(self._process.pid, number)

    def kill(self) -> None:
        if self._process.returncode is None:
            self._signal_group(signal.SIGKILL)
            self._reap(0)


def stop_children(children: Sequence[Child], stop: Stop, margin: float = 0.0, seconds: float = STOP_SECONDS) -> None:
    """A trainer checkpoints first. In a hurry, one that cannot do so in time keeps the checkpoint that it has.

    `margin` is further time, for children that must stop their own.
    """
    deadline, hurried = time.monotonic() + seconds + margin, False
    try:
        for child in () if stop.hurry else children:
            child.signal(signal.SIGTERM)
        while time.monotonic() < deadline and sum(child.has_ended() for child in children) < len(children):
            if stop.hurry and not hurried:
                deadline, hurried = time.monotonic() + _HURRIED_STOP_SECONDS + margin, True
                for child in children:
                    child.signal(signal.SIGINT)
            time.sleep(0.01)
    finally:
        for child in children:
            child.kill()
