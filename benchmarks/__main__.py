"""Measures, and rewrites the tables in the docs. Linux only; keep the machine quiet.

python -m benchmarks [PART...]
"""

import datetime
import importlib
import platform
import re
import sys
from importlib import metadata
from pathlib import Path

from benchmarks.tables import rewrite
from benchmarks.training import has_bfloat16
from playfield.cores import usable_cores

PARTS = {
    "score": "pong:time_to_score",
    "rates": "training:rates",
    "games": "small_games:compare",
    "serving": "serving:compare",
    "algorithms": "features:algorithms",
    "commands": "features:commands",
    "interfaces": "features:interfaces",
    "simulated": "simulated:scaling",
    "learner": "scaling:learner",
    "scaling": "scaling:scaling",
}
NEED_A_GPU = {"learner", "scaling"}
"""These run only when they are named."""


def setting():
    cpu = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)|$", cpu)[1] or platform.machine()
    # Virtual machines give one name to several generations.
    if family := re.search(r"cpu family\s*: (.*)", cpu):
        name += f" (family {family[1]})"
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("torch", "onnxruntime", "grpcio", "ale-py"))
    return (
        f"<sub>{usable_cores()} cores of {name}{' with bfloat16' if has_bfloat16() else ''}; "
        f"Python {platform.python_version()}, {versions}; {datetime.date.today()}.</sub>"
    )


def main(*parts):
    if unknown := set(parts) - PARTS.keys():
        sys.exit(f"no part is called {min(unknown)}; there are {', '.join(PARTS)}")
    for part in parts or [part for part in PARTS if part not in NEED_A_GPU]:
        module, function = PARTS[part].split(":")
        text = f"{getattr(importlib.import_module(f'benchmarks.{module}'), function)()}\n\n{setting()}"
        print(text, flush=True)
        rewrite(part, text)


main(*sys.argv[1:])
