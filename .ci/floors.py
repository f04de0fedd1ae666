"""Prints the oldest version that pyproject.toml allows of each dependency, as pins for pip. Takes names of extras."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
requirements = list(project["dependencies"])
for extra in sys.argv[1:]:
    requirements += project["optional-dependencies"][extra]

for requirement in requirements:
    if requirement.startswith(project["name"] + "["):
        continue
    floor = re.match(r"([\w.\[\]-]+)>=([\w.]+)", requirement)
    if not floor:
        sys.exit(f"{requirement!r} has no floor")
    print(f"{floor[1]}=={floor[2]}")
