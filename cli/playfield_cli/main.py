"""Runs a command, and turns what can go wrong for a user into one line."""

import errno
import importlib
import io
import os
import sys
from collections.abc import Sequence

from playfield.errors import PlayfieldError
from playfield.supervisor import CRASHED, REFUSED
from playfield.watchdog import Stalls, watchdog
from playfield_cli.logs import log_last_words, start_logging
from playfield_cli.process import die_with_launcher, interrupt_on_ctrl_c, stopped_status

_LIBRARY_SETTINGS = {
    # Services share cores, so no idle thread may spin.
    "OMP_WAIT_POLICY": "PASSIVE",
    "OPENBLAS_NUM_THREADS": "1",
    # We report gRPC's errors ourselves.
    "GRPC_VERBOSITY": "NONE",
    "GRPC_ENABLE_FORK_SUPPORT": "0",
}

_ONLY_FOR_GAMES = ("ale_py", "av", "gymnasium")

# These say what is wrong with a path or a disk. Any other, such as a lack of memory or descriptors, may pass.
_LASTING = {
    *(errno.ENOENT, errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EINVAL),
    *(errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.EFBIG),
}


def run(arguments: Sequence[str]) -> int:
    """Returns the exit status."""
    start_logging("text")
    try:
        from playfield_cli.arguments import parse_command_line

        command, values = parse_command_line(arguments)
        start_logging(values.get("log_format", "text"))
        watchdog.limit = values.get("stall_seconds", Stalls.stall_seconds)
        module, _, function = command.function.partition(":")
        status: int | None = getattr(importlib.import_module(f"playfield_cli.{module}"), function)(values)
        sys.stdout.flush()
    except PlayfieldError as error:
        log_last_words(error)
        return REFUSED
    except ModuleNotFoundError as error:
        if error.name not in _ONLY_FOR_GAMES:
            raise
        log_last_words(f"this install only serves: it has no {error.name}. In a checkout, run: pip install .")
        return REFUSED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return CRASHED
    except OSError as error:
        log_last_words(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error)
        return REFUSED if error.errno in _LASTING else CRASHED
    except KeyboardInterrupt:
        return stopped_status()
    return status or 0


def main() -> int:
    interrupt_on_ctrl_c()
    for name, value in _LIBRARY_SETTINGS.items():
        os.environ.setdefault(name, value)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    die_with_launcher()
    watchdog.start()
    return run(sys.argv[1:])
