"""How much of this process's memory policies may take. The rest is for the program and its callers."""

import os
import resource

from playfield.cgroups import memory_limits

MIB = 1 << 20
_LARGEST_PROTOBUF = 2047 * MIB


def usable_memory() -> int:
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS)]
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([machine, *memory_limits(), *(limit for limit in limits if limit != resource.RLIM_INFINITY)])


def room_for_policies() -> int:
    return usable_memory() // 4


def largest_file() -> int:
    """Loading holds several copies of a file at once."""
    return min(usable_memory() // 12, _LARGEST_PROTOBUF)


def room_for_a_batch(input_bytes: int = 0) -> int:
    """For the values between a graph's layers."""
    return min(usable_memory() // 8, max(256 * MIB, 64 * input_bytes))
