"""Runs a command, and turns what can go wrong for a user into one line."""

import importlib
import logging
import os
import sys
from collections.abc import Sequence

from playfield.errors import PlayfieldError
from playfield_cli.arguments import parse_command_line
from playfield_cli.logs import start_logging

log = logging.getLogger(__name__)

REFUSED = 2
"""The exit status when trying again would not help. A crash exits with 1."""
INTERRUPTED = 130

_LIBRARY_SETTINGS = {
    # Services share cores, so no idle thread may spin.
    "OMP_WAIT_POLICY": "PASSIVE",
    "OPENBLAS_NUM_THREADS": "1",
    # We report gRPC's errors ourselves.
    "GRPC_VERBOSITY": "NONE",
    "GRPC_ENABLE_FORK_SUPPORT": "0",
}


def main(arguments: Sequence[str] | None = None) -> int:
    for name, value in _LIBRARY_SETTINGS.items():
        os.environ.setdefault(name, value)
    start_logging("text")
    try:
        command, values = parse_command_line(sys.argv[1:] if arguments is None else arguments)
        start_logging(values.get("log_format", "text"))
        module, _, function = command.function.partition(":")
        getattr(importlib.import_module(module), function)(values)
        sys.stdout.flush()
    except PlayfieldError as error:
        log.error("%s", error)
        return REFUSED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        log.error("%s", f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error)
        return REFUSED
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0
