"""What a study keeps beside its runs, and what a report reads of it."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from playfield.errors import PlayfieldError
from playfield.files import read_json, replace_file

MANIFEST, EVALUATION, LOG = "study.json", "evaluation.json", "output.log"
_FORMAT_VERSION = 1


class Trial(NamedTuple):
    """One run of a study."""

    folder: str
    game: str
    variant: str
    parts: tuple[str, ...]
    """The variants that its variant is a cross of."""
    seed: int


def write_trials(folder: Path, trials: Iterable[Trial]) -> None:
    """The first trial's variant is the baseline."""
    manifest = {"format": _FORMAT_VERSION, "runs": [trial._asdict() for trial in trials]}
    replace_file(folder / MANIFEST, json.dumps(manifest, indent=1).encode())


def read_trials(folder: Path) -> list[Trial]:
    """Empty for a folder that is not a study's."""
    manifest = read_json(folder / MANIFEST)
    if manifest.get("format", 0) > _FORMAT_VERSION:
        raise PlayfieldError(f"{folder} is a study of a newer Playfield; upgrade to read it")
    return [Trial(**run | {"parts": tuple(run["parts"])}) for run in manifest.get("runs", ())]


def read_evaluation(run_dir: Path, steps: int) -> dict[str, Any]:
    """What `playfield eval --json` said of the policy at `steps`. Empty if the run has gone on since."""
    evaluation = read_json(run_dir / EVALUATION)
    return evaluation if evaluation and evaluation["policy"]["steps"] == steps else {}
