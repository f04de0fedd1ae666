"""A run directory as its trainer has it: who owns it, and which incarnation comes next."""

import fcntl
import json
import os
import secrets
from pathlib import Path
from typing import IO

from playfield.errors import PlayfieldError
from playfield.files import read_json, replace_file
from playfield.spec import Version
from playfield_trainer.run.checkpoints import (
    CHECKPOINTS,
    REPLAY,
    Checkpoint,
    load_checkpoint,
)
from playfield_trainer.run.stored import BEST, CONFIG, COST, EPISODES, IDENTITY, KEPT, METRICS, POLICY, SAMPLE, SUMMARY

_SINCE_FORMAT_2 = (BEST, KEPT, REPLAY, SAMPLE)
_WRITTEN = (CONFIG, POLICY, SUMMARY, METRICS, EPISODES, COST, CHECKPOINTS, *_SINCE_FORMAT_2)


class InUse(PlayfieldError):
    """Another process has the folder."""


def lock_folder(path: Path, name: str = ".lock") -> IO[str]:
    """Held until the file is closed, or the process ends."""
    path.mkdir(parents=True, exist_ok=True)
    lock = (path / name).open("a")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        raise InUse(f"{path} is in use by another trainer; stop it, or pass a new --run-dir") from None
    return lock


def refuse_foreign_files(path: Path) -> None:
    """A trainer writes under these names, so none may be the user's own."""
    if not (path / IDENTITY).exists():
        if name := next((name for name in _WRITTEN if os.path.lexists(path / name)), None):
            raise PlayfieldError(f"{path} has {name} but no {IDENTITY}, so it is not a run; pass a new --run-dir")
    elif not read_json(path / IDENTITY).keys() >= {"run", "incarnation"}:
        raise PlayfieldError(f"{path / IDENTITY} is corrupt, or is not a run's; restore it, or pass a new --run-dir")


class RunDir:
    """Holds the directory's lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        refuse_foreign_files(path)
        self._lock = lock_folder(path)

    def close(self) -> None:
        self._lock.close()

    def checkpoint(self) -> Checkpoint | None:
        """What to resume from. None only if starting afresh overwrites nothing."""
        checkpoint = load_checkpoint(self.path)
        # The policy file is first written just after the first checkpoint.
        if checkpoint is None and (self.path / POLICY).exists():
            raise PlayfieldError(f"{self.path} has lost its checkpoints; restore them, or pass a new --run-dir")
        return checkpoint

    def version(self, updates: int) -> Version:
        """Of the last incarnation."""
        identity = read_json(self.path / IDENTITY)
        return Version(identity.get("run", ""), identity.get("incarnation", 0), updates)

    def begin_incarnation(self, updates: int) -> Version:
        """Records the incarnation before anything is published under it, so no version names two sets of weights."""
        identity = read_json(self.path / IDENTITY)
        # 0.1.0 left these names free.
        taken = [name for name in _SINCE_FORMAT_2 if os.path.lexists(self.path / name)]
        if taken and "place" not in identity:
            raise PlayfieldError(
                f"a run now keeps its own {taken[0]}; move {self.path / taken[0]} aside, and try again"
            )
        # A copy goes its own way, under its own id. No tool that copies files can keep this stamp.
        stat = os.fstat(self._lock.fileno())
        place = f"{stat.st_ino}.{stat.st_ctime_ns}"
        run = identity["run"] if identity.get("place") == place else secrets.token_hex(4)
        version = Version(run, identity.get("incarnation", 0) + 1, updates)
        record = {"run": run, "incarnation": version.incarnation, "place": place}
        replace_file(self.path / IDENTITY, json.dumps(record).encode())
        return version
