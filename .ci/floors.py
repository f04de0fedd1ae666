"""Prints the oldest version that pyproject.toml allows of each dependency, as pins for pip. Takes names of extras."""

import argparse
import re
import sys
import tomllib
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("extras", nargs="*")
parser.add_argument("--project", type=Path, default=Path(__file__).parent.parent)
arguments = parser.parse_args()

project = tomllib.loads((arguments.project / "pyproject.toml").read_text())["project"]
requirements = list(project["dependencies"])
for extra in arguments.extras:
    requirements += project["optional-dependencies"][extra]

for requirement in requirements:
    if requirement.startswith(project["name"] + "["):
        continue
    floor = re.match(r"([\w.\[\]-]+)>=([\w.]+)", requirement)
    if not floor:
        sys.exit(f"{requirement!r} has no floor")
    print(f"{floor[1]}=={floor[2]}")
