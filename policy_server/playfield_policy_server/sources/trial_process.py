"""The process in which policy files are tried, under limits of time and memory. See `trials`."""

import contextlib
import hashlib
import json
import mmap
import os
import resource
import signal
import sys
from pathlib import Path

from playfield.errors import InvalidArgument, first_line
from playfield.signature import noise
from playfield_policy_server.inference.model import MAX_BATCH, load_model, parse_graph, try_batch
from playfield_policy_server.inference.steadiness import may_trap
from playfield_policy_server.memory import MIB, room_for_a_batch
from playfield_policy_server.sources.layout import read_regular
from playfield_policy_server.sources.trials import READY, Request, Verdict

# Seconds of CPU, which a busy machine does not use up.
_LOAD_SECONDS, _LOAD_SECONDS_A_MIB = 2.0, 0.05
_BATCH_SECONDS, _BATCH_SECONDS_A_ROW = 1.0, 0.25
# For a disk that does not answer.
_WALL_SECONDS = 300
_COPIES_WHILE_LOADING = 6
_INHERITED_LIMITS = resource.getrlimit(resource.RLIMIT_DATA)


def _memory_in_use() -> tuple[int, int]:
    """Resident, and as RLIMIT_DATA counts it. Only Linux tells, and only Linux enforces that limit."""
    if sys.platform != "linux":
        return 0, 0
    pages = Path("/proc/self/statm").read_bytes().split()
    return int(pages[1]) * mmap.PAGESIZE, int(pages[5]) * mmap.PAGESIZE


def _allow_memory(size: int) -> None:
    soft, hard = _INHERITED_LIMITS
    if in_use := _memory_in_use()[1]:
        limit = in_use + size if soft == resource.RLIM_INFINITY else min(in_use + size, soft)
        resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))


def _allow_seconds(seconds: float) -> None:
    """With no handler for it, the signal ends the process even inside onnxruntime."""
    signal.setitimer(signal.ITIMER_PROF, seconds)


def _try(request: Request) -> Verdict:
    resident = _memory_in_use()[0]
    data = read_regular(request.path, request.most_bytes)
    _allow_memory(_COPIES_WHILE_LOADING * len(data) + room_for_a_batch())
    _allow_seconds(_LOAD_SECONDS + _LOAD_SECONDS_A_MIB * len(data) / MIB)
    model = load_model(data)
    memory = max(_memory_in_use()[0] - resident, 2 * len(data))
    if may_trap(parse_graph(data)):
        raise InvalidArgument("it divides whole numbers by one that an observation decides, which can crash a server")
    resource.setrlimit(resource.RLIMIT_DATA, _INHERITED_LIMITS)
    inputs = noise(model.spec.game, MAX_BATCH)
    _allow_memory(room_for_a_batch(sum(rows.nbytes for rows in inputs.values())))
    for count in range(1, MAX_BATCH + 1):
        _allow_seconds(_BATCH_SECONDS + _BATCH_SECONDS_A_ROW * count)
        try_batch(model, {name: rows[:count] for name, rows in inputs.items()})
    return Verdict(hashlib.sha256(data).hexdigest(), memory, model.quick)


def _judge(request: Request) -> Verdict:
    signal.alarm(_WALL_SECONDS)
    try:
        return _try(request)
    except InvalidArgument as error:
        return Verdict(fault=str(error))
    except OSError as error:
        return Verdict(fault=str(error.strerror), lasting=False)
    except MemoryError:
        return Verdict(fault="it needs too much memory")
    except Exception as error:
        return Verdict(fault=f"it cannot be read: {first_line(error)[:500]}")
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, _INHERITED_LIMITS)
        _allow_seconds(0)
        signal.alarm(0)


def main() -> None:
    # Whatever a library prints must not be taken for a verdict.
    verdicts = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # If memory runs out, this is the process to lose.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    verdicts.write(READY)
    for line in sys.stdin.buffer:
        verdicts.write(json.dumps(_judge(Request(*json.loads(line)))).encode() + b"\n")


if __name__ == "__main__":
    main()
