"""One service that the launcher runs, and restarts if it dies."""

import contextlib
import json
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence

from playfield.errors import PlayfieldError
from playfield_cli.main import REFUSED

RESTARTS, _RESTART_WINDOW_SECONDS = 5, 600.0
_CHECKPOINT_PATIENCE, _EXIT_PATIENCE = 120.0, 5.0
_WORTH_SHOWING = ("resuming", "learning on", "already finished")


class Child:
    def __init__(
        self, name: str, arguments: Sequence[str], variables: Mapping[str, str], lines: queue.SimpleQueue[str]
    ) -> None:
        """What the user should see of the child's log goes into `lines`."""
        self._name, self._lines = name, lines
        # -P: a folder in the working directory must not shadow one of our packages.
        self._command = [sys.executable, "-P", "-m", "playfield_cli", *arguments, "--log-format=json"]
        self.patience = _CHECKPOINT_PATIENCE if arguments[0] == "trainer" else _EXIT_PATIENCE
        self._variables = {**os.environ, **variables}
        self._deaths: deque[float] = deque(maxlen=RESTARTS)
        self._start()

    def _start(self) -> None:
        self._error = ""
        # A group of its own keeps Ctrl-C from reaching it: the launcher stops the children in order.
        self._process = subprocess.Popen(
            self._command,
            env=self._variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            process_group=0,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        for line in self._process.stdout or ():
            try:
                record = json.loads(line)
                level, message = record["level"], record["message"]
            except (ValueError, KeyError, TypeError):
                self._lines.put(f"{self._name}: {line.rstrip()}")
                continue
            if record.get("logger") == "playfield_cli.main":
                self._error = message
            elif level != "info":
                self._lines.put(f"{self._name}: {level}: {message}\n{record.get('traceback', '')}".rstrip())
            elif message.startswith(_WORTH_SHOWING):
                self._lines.put(message)

    def status(self) -> int | None:
        """The exit status, if it has ended. If it refused to go on, its reason is raised."""
        status = self._process.poll()
        if status is not None:
            self._reader.join(1)
        if status == REFUSED and self._error:
            raise PlayfieldError(self._error)
        return status

    def restart(self) -> None:
        status, now = self._process.returncode, time.monotonic()
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        if len(self._deaths) == RESTARTS and now - self._deaths[0] < _RESTART_WINDOW_SECONDS:
            raise PlayfieldError(f"the {self._name} {how} after {RESTARTS} restarts; the same command resumes the run")
        self._deaths.append(now)
        self._lines.put(f"the {self._name} {how}; restarting it")
        self.wait(0)
        self._start()

    def ask_to_stop(self) -> None:
        self._process.send_signal(signal.SIGTERM)

    def wait(self, patience: float) -> None:
        """Kills it if it has not ended in time."""
        try:
            self._process.wait(patience)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        assert self._process.stdin
        self._process.stdin.close()


def stop_children(children: Sequence[Child]) -> None:
    for child in children:
        child.ask_to_stop()
    for child in children:
        child.wait(child.patience)


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
