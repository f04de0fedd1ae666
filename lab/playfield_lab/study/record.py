"""What a study keeps beside its runs, and what a report reads of it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from playfield.errors import PlayfieldError
from playfield.files import read_json, replace_file
from playfield_trainer.config.recipes import RECIPES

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


class Manifest(NamedTuple):
    trials: Sequence[Trial] = ()
    """The first one's variant is the baseline."""
    recipe: str = RECIPES[-1]
    lengths: Sequence[int] = ()
    """Each value that `frames` has had, shortest first. Every run goes through them all."""


def write_manifest(folder: Path, manifest: Manifest) -> None:
    runs = [trial._asdict() for trial in manifest.trials]
    record = {"format": _FORMAT_VERSION, "recipe": manifest.recipe, "frames": manifest.lengths, "runs": runs}
    replace_file(folder / MANIFEST, json.dumps(record, indent=1).encode())


def read_manifest(folder: Path) -> Manifest:
    """Empty for a folder that is not a study's."""
    if not (folder / MANIFEST).exists():
        return Manifest()
    record = read_json(folder / MANIFEST)
    try:
        if record["format"] > _FORMAT_VERSION:
            raise PlayfieldError(f"{folder} is a study of a newer Playfield; upgrade to read it")
        trials = [Trial(**run | {"parts": tuple(run["parts"])}) for run in record["runs"]]
    except (KeyError, TypeError):
        raise PlayfieldError(
            f"{folder / MANIFEST} is not a Playfield study's; move it, or use another folder"
        ) from None
    return Manifest(trials, record.get("recipe", RECIPES[0]), record.get("frames", ()))


def read_evaluation(run_dir: Path, steps: int) -> dict[str, Any]:
    """What `playfield eval --json` said of the policy at `steps`. Empty if the run has gone on since."""
    evaluation = read_json(run_dir / EVALUATION)
    return evaluation if evaluation and evaluation["policy"]["steps"] == steps else {}
