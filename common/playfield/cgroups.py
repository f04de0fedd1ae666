"""The limits that a container, or systemd, has put on this process."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

MEMBERSHIP, MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _groups(controller: str) -> Iterator[Path]:
    """Our group and those above it, whose limits hold as well. A container may see its own group as the top one."""
    with contextlib.suppress(OSError, ValueError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            top = MOUNT / controller if controllers else MOUNT
            own = Path(group.lstrip("/"))
            yield from (top / folder for folder in (own, *own.parents))


def _limits(controller: str, *layouts: tuple[str, ...]) -> Iterator[list[int]]:
    """The numbers in each layout's files, wherever they are set. Version 2 writes "max" for none, and version 1 -1."""
    for group in _groups(controller):
        for files in layouts:
            with contextlib.suppress(OSError, ValueError):
                numbers = [int(word) for file in files for word in (group / file).read_text().split()]
                if min(numbers) > 0:
                    yield numbers


def cpu_quotas() -> list[float]:
    """In cores."""
    return [quota / period for quota, period in _limits("cpu", ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))]


def memory_limits() -> list[int]:
    """In bytes."""
    return [limit for (limit,) in _limits("memory", ("memory.max",), ("memory.limit_in_bytes",))]
