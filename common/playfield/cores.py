"""How many cores this process may use."""

import math
import os
import sys

from playfield.cgroups import cpu_quotas

CORES_VARIABLE = "PLAYFIELD_CORES"
"""Set by a study, whose runs share the machine."""


def usable_cores() -> int:
    """A container's CPU quota counts too: threads beyond it are throttled, which shows as latency."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    cores = min(cores, int(os.getenv(CORES_VARIABLE, cores)))
    return min([cores, *map(math.ceil, cpu_quotas())])
