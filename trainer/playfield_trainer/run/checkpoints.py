"""Checkpoints: NumPy archives, which carry a checksum for each array and need no pickle."""

import dataclasses
import io
import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from playfield.errors import PlayfieldError, first_line
from playfield.files import replace_file
from playfield_trainer.run.progress import Progress

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_KEEP = 3


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    policy: bytes
    """The exported policy file, so that reading it back needs no torch."""
    arrays: dict[str, NDArray[Any]]


def _paths(run_dir: Path) -> list[Path]:
    return sorted((run_dir / "checkpoints").glob("step-*.npz"), reverse=True)


def save_checkpoint(run_dir: Path, checkpoint: Checkpoint) -> None:
    header = json.dumps({"format_version": FORMAT_VERSION, "progress": dataclasses.asdict(checkpoint.progress)})
    blobs = {"header": np.frombuffer(header.encode(), np.uint8), "policy": np.frombuffer(checkpoint.policy, np.uint8)}
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, **blobs, **checkpoint.arrays)
    path = run_dir / "checkpoints" / f"step-{checkpoint.progress.steps:015d}.npz"
    path.parent.mkdir(exist_ok=True)
    replace_file(path, archive.getvalue())
    # Any that is ahead of the run was passed over as corrupt. It is kept, but must not displace sound ones.
    for ahead in (other for other in _paths(run_dir) if other > path):
        ahead.rename(ahead.with_suffix(".corrupt"))
    for old in _paths(run_dir)[_KEEP:]:
        old.unlink()


def load_checkpoint(run_dir: Path) -> Checkpoint | None:
    """The newest that is sound, or None if there are none at all."""
    damaged: list[str] = []
    for path in _paths(run_dir):
        with path.open("rb") as file:
            try:
                arrays = dict(np.load(file, allow_pickle=False))
                header, policy = json.loads(arrays.pop("header").tobytes()), arrays.pop("policy").tobytes()
            except Exception as error:  # zipfile and NumPy report damage with a dozen types.
                damaged.append(f"{path.name} ({first_line(error)[:60]})")
                continue
        if header["format_version"] > FORMAT_VERSION:
            raise PlayfieldError(f"{path} has format {header['format_version']}, which needs a newer Playfield")
        if damaged:
            log.warning("corrupt checkpoint %s: falling back to %s", ", ".join(damaged), path.name)
        return Checkpoint(Progress(**header["progress"]), policy, arrays)
    if damaged:
        raise PlayfieldError(
            f"every checkpoint in {run_dir} is corrupt: {', '.join(damaged)}. Restore one, or pass a new --run-dir"
        )
    return None
