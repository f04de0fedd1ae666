"""What Linux can tell of the connections that gRPC has accepted for this process."""

import contextlib
import errno
import mmap
import os
import socket
import stat
import struct
from pathlib import Path
from typing import NamedTuple

# The start of `struct tcp_info`, as far as tcpi_bytes_received.
_TCP_INFO = struct.Struct("128xQ")


class Accepted(NamedTuple):
    descriptor: int
    peer: str
    """As gRPC's `context.peer()` spells it."""
    received: int


def resident_bytes() -> int:
    with contextlib.suppress(OSError):
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
    return 0


def peer_of(connection: socket.socket) -> str:
    host, port, *flow_and_zone = connection.getpeername()
    if host.startswith("::ffff:") or ":" not in host:
        return f"ipv4:{host.removeprefix('::ffff:')}:{port}"
    zone = f"%25{flow_and_zone[1]}" if flow_and_zone[1] else ""
    return f"ipv6:%5B{host}{zone}%5D:{port}"


def _borrow(descriptor: int) -> socket.socket:
    """A copy, since gRPC's threads may close theirs at any moment and its number be used again."""
    # Closing a copy of a file's descriptor would release this process's locks on it.
    if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
        raise OSError(errno.ENOTSOCK, os.strerror(errno.ENOTSOCK))
    copy = os.dup(descriptor)
    try:
        return socket.socket(fileno=copy)
    except OSError:
        os.close(copy)
        raise


def accepted_on(*ports: int) -> list[Accepted]:
    """Other systems have no /proc, so there it finds none."""
    found = []
    with contextlib.suppress(OSError):
        for descriptor in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
            with contextlib.suppress(OSError, struct.error), _borrow(descriptor) as connection:
                if connection.family in (socket.AF_INET, socket.AF_INET6) and connection.getsockname()[1] in ports:
                    (received,) = _TCP_INFO.unpack(
                        connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
                    )
                    found.append(Accepted(descriptor, peer_of(connection), received))
    return found


def hang_up(accepted: Accepted) -> None:
    """gRPC then sees the connection end, and frees all that it held."""
    with contextlib.suppress(OSError), _borrow(accepted.descriptor) as connection:
        if connection.family != socket.AF_UNIX and peer_of(connection) == accepted.peer:
            connection.shutdown(socket.SHUT_RDWR)
