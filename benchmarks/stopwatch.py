"""Runs a command, and prints its seconds and the peak kilobytes of its largest process.

A process's peak starts from its parent's size, so the parent must be as small as this one.
"""

import resource
import subprocess
import sys
import time

began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
