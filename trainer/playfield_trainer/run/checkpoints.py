"""Checkpoints, and the files of replay that go with them."""

import dataclasses
import json
import logging
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from playfield.errors import PlayfieldError, first_line
from playfield.files import replace_file, sync_folder
from playfield_trainer.run.archives import Arrays, as_array, pack, unpack
from playfield_trainer.run.progress import Progress

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
CHECKPOINTS, REPLAY = "checkpoints", "replay"
_KEEP = 3


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    settings: dict[str, Any] | None
    """None in format 1, where only config.toml has them."""
    policy: bytes
    """The exported policy file, so that reading it back needs no torch."""
    arrays: Arrays


def _numbered(folder: Path) -> dict[int, Path]:
    """Our own files, by their step, oldest first. Whatever else a user keeps there is neither read nor touched."""
    names = (re.fullmatch(r"step-([0-9]{15})\.npz", path.name) for path in folder.glob("step-*.npz"))
    return {int(name[1]): folder / name[0] for name in sorted(filter(None, names), key=lambda name: name[0])}


def _write(folder: Path, steps: int, arrays: Arrays) -> Path:
    if not folder.exists():
        folder.mkdir()
        sync_folder(folder.parent)
    path = folder / f"step-{steps:015d}.npz"
    replace_file(path, pack(arrays))
    return path


def numbered_files(run_dir: Path) -> list[Path]:
    """The files that a trainer removes when they are old."""
    return [path for folder in (CHECKPOINTS, REPLAY) for path in _numbered(run_dir / folder).values()]


def newest_checkpoint_steps(run_dir: Path) -> int | None:
    return max(_numbered(run_dir / CHECKPOINTS), default=None)


def save_checkpoint(run_dir: Path, checkpoint: Checkpoint) -> None:
    folder, steps = run_dir / CHECKPOINTS, checkpoint.progress.steps
    header = {
        "format_version": FORMAT_VERSION,
        "progress": dataclasses.asdict(checkpoint.progress),
        "settings": checkpoint.settings,
    }
    blobs = {"header": as_array(json.dumps(header).encode()), "policy": as_array(checkpoint.policy)}
    _write(folder, steps, {**blobs, **checkpoint.arrays})
    # Any that is ahead of the run was passed over as corrupt. It is kept, but must not displace sound ones.
    for other, path in _numbered(folder).items():
        if other > steps:
            path.rename(path.with_suffix(".corrupt"))
    for old in list(_numbered(folder).values())[:-_KEEP]:
        old.unlink()


def _checked(header: dict[str, Any], path: Path) -> dict[str, Any]:
    if header["format_version"] > FORMAT_VERSION:
        raise PlayfieldError(f"{path} has format {header['format_version']}, which needs a newer Playfield")
    return header


def checkpoint_settings(run_dir: Path) -> dict[str, Any] | None:
    """Of the newest checkpoint that can say. Only its header is read."""
    for path in reversed(_numbered(run_dir / CHECKPOINTS).values()):
        try:
            with zipfile.ZipFile(path) as archive, archive.open("header.npy") as file:
                header = json.loads(np.load(file, allow_pickle=False).tobytes())
        except Exception:
            continue
        return _checked(header, path).get("settings")
    return None


def load_checkpoint(run_dir: Path) -> Checkpoint | None:
    """The newest that is sound, or None if there are none at all."""
    damaged: list[str] = []
    for path in reversed(_numbered(run_dir / CHECKPOINTS).values()):
        data = path.read_bytes()
        try:
            arrays = unpack(data)
            header, policy = json.loads(arrays.pop("header").tobytes()), arrays.pop("policy").tobytes()
        except Exception as error:
            damaged.append(f"{path.name} ({first_line(error)[:60]})")
            continue
        if _checked(header, path)["format_version"] == 1:
            arrays = _from_format_1(arrays)
        if damaged:
            log.warning("corrupt checkpoint %s: falling back to %s", ", ".join(damaged), path.name)
        return Checkpoint(Progress(**header["progress"]), header.get("settings"), policy, arrays)
    if damaged:
        raise PlayfieldError(
            f"every checkpoint in {run_dir} is corrupt: {', '.join(damaged)}. Restore one, or pass a new --run-dir"
        )
    return None


def _from_format_1(arrays: Arrays) -> dict[str, Any]:
    """Format 1 numbered the optimiser's arrays by the order of the trained weights. Now they have their names."""
    upgraded = {name: array for name, array in arrays.items() if not name.startswith("optimizer.")}
    trained = [name for name in upgraded if name.endswith((".weight", ".bias")) and ".target." not in name]
    if f"optimizer.count_{len(trained) - 1}" not in arrays:
        trained = [name for name in trained if ".value_head." not in name]
    for index, name in enumerate(trained):
        for kind in ("mean", "square", "count"):
            upgraded[f"optimizer.{kind}.{name}"] = arrays[f"optimizer.{kind}_{index}"]
    return upgraded


class ReplayFiles:
    """Replay on disk: at each checkpoint, a file of the rollouts that came since the last. So each is written once."""

    def __init__(self, run_dir: Path) -> None:
        self._folder = run_dir / REPLAY
        self._counts: dict[Path, int] = {}

    def load(self, steps: int) -> Iterator[Arrays]:
        """What the checkpoint at `steps` had, oldest first. What was played after it is dropped."""
        for other, path in _numbered(self._folder).items():
            if other > steps:
                path.unlink()
                continue
            data, self._counts[path] = path.read_bytes(), 0
            try:
                part = unpack(data)
            except Exception as error:
                log.warning("%s is corrupt, so replay goes on without it: %s", path, first_line(error))
                continue
            self._counts[path] = len(part["steps"])
            yield part

    def save(self, steps: int, part: Arrays) -> None:
        """Call it before the checkpoint at `steps`."""
        if len(part["steps"]):
            self._counts[_write(self._folder, steps, part)] = len(part["steps"])

    def trim(self, slots: int) -> None:
        """Call it after. It removes the files whose rollouts have all made room for newer ones."""
        for path, count in list(self._counts.items()):
            if sum(self._counts.values()) - count < slots:
                return
            path.unlink(missing_ok=True)
            del self._counts[path]
