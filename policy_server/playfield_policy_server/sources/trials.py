"""Tries a policy file in another process, where a graph that crashes, never ends or eats memory harms nobody."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from typing import NamedTuple

from playfield.errors import InvalidArgument, Unavailable

READY = b"ready\n"

_COMMAND = [sys.executable, "-P", "-m", "playfield_policy_server.sources.trial_process"]
# No threads of NumPy's, and large blocks given back when freed, so that a policy's memory can be measured.
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_MMAP_THRESHOLD_": str(1 << 20)}

_started_early: list[subprocess.Popen[bytes]] = []


class Request(NamedTuple):
    path: str
    most_bytes: int


class Verdict(NamedTuple):
    digest: str = ""
    """Of the bytes that were tried."""
    memory: int = 0
    quick: bool = False
    fault: str = ""
    lasting: bool = True
    """The fault is the file's own, so trying it again would be no use."""


def _start() -> subprocess.Popen[bytes]:
    # In a session of its own, as Ctrl-C is for the server. It ends when its input closes.
    return subprocess.Popen(
        _COMMAND,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | _ENVIRONMENT,
        start_new_session=True,
    )


def start_early() -> None:
    """Call this before importing the server, so that the two processes do their imports side by side."""
    _started_early.append(_start())


class Trials:
    """For one thread, except that any may `close` it. The process is kept from one file to the next."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, request: Request) -> Verdict:
        """Raises InvalidArgument if the file is at fault, and Unavailable if another try might go better."""
        process = self._ready_process()
        assert process.stdin and process.stdout
        with contextlib.suppress(BrokenPipeError):
            os.write(process.stdin.fileno(), json.dumps(request).encode() + b"\n")
        line = process.stdout.readline()
        if not line:
            raise _cause_of_death(process.wait())
        verdict = Verdict(*json.loads(line))
        if verdict.fault:
            raise (InvalidArgument if verdict.lasting else Unavailable)(verdict.fault)
        return verdict

    def _ready_process(self) -> subprocess.Popen[bytes]:
        process = self._process
        if process and process.poll() is None:
            return process
        process = self._process = _started_early.pop() if _started_early else _start()
        assert process.stdout
        if process.stdout.readline() != READY:
            self.close()
            raise Unavailable(f"the process that tries policies did not start: {' '.join(_COMMAND)}")
        return process

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            process.wait()


def _cause_of_death(status: int) -> Exception:
    if status == -signal.SIGPROF:
        return InvalidArgument("it takes too long to load or to run, and may never end")
    if status in (-signal.SIGKILL, -signal.SIGTERM, -signal.SIGALRM):
        return Unavailable("its trial was stopped, perhaps for want of memory")
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return InvalidArgument(f"it crashes onnxruntime, or needs too much memory ({how})")
