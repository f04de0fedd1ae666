"""A run directory: who owns it, what it holds, and which incarnation comes next."""

import fcntl
import json
import secrets
from pathlib import Path
from typing import Any

from playfield.errors import PlayfieldError
from playfield.files import read_json, replace_file
from playfield.settings import read_toml
from playfield.spec import Version
from playfield_trainer.config.resolve import GROUPS, Config
from playfield_trainer.run.checkpoints import Checkpoint, load_checkpoint

CONFIG, POLICY, SUMMARY, METRICS, EPISODES = (
    "config.toml",
    "policy.onnx",
    "summary.json",
    "metrics.jsonl",
    "episodes.jsonl",
)
_IDENTITY = "run.json"


def default_run_dir(config: Config) -> Path:
    return Path("runs") / f"{config.run.game.rpartition(':')[2].replace('/', '-')}-{config.algorithm}-{config.run.seed}"


def stored_settings(path: Path) -> dict[str, Any] | None:
    """The settings of the run in `path`, or None if no run was begun there."""
    return read_toml(path / CONFIG, GROUPS) if (path / _IDENTITY).exists() else None


def stored_summary(path: Path) -> dict[str, Any]:
    """Empty if there is none, or if a power cut has spoilt it: it is the one file that is not synced to disk."""
    try:
        return read_json(path / SUMMARY)
    except PlayfieldError:
        return {}


class RunDir:
    """Holds the directory's lock, which the system drops when the process ends."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.mkdir(parents=True, exist_ok=True)
        self._lock = (path / ".lock").open("a")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise PlayfieldError(f"{path} is in use by another trainer; stop it, or pass a new --run-dir") from None

    def close(self) -> None:
        self._lock.close()

    def checkpoint(self) -> Checkpoint | None:
        """What to resume from. None only if starting afresh overwrites nothing."""
        if not (self.path / _IDENTITY).exists():
            for name in (POLICY, SUMMARY, METRICS, EPISODES, "checkpoints"):
                if (self.path / name).exists():
                    raise PlayfieldError(
                        f"{self.path} has {name} but no {_IDENTITY}, so it is not a run; pass a new --run-dir"
                    )
            return None
        checkpoint = load_checkpoint(self.path)
        # The policy file is first written just after the first checkpoint.
        if checkpoint is None and (self.path / POLICY).exists():
            raise PlayfieldError(f"{self.path} has lost its checkpoints; restore them, or pass a new --run-dir")
        return checkpoint

    def begin_incarnation(self, config: Config, updates: int) -> Version:
        """Records the incarnation before anything is published under it, so no version names two sets of weights."""
        identity = self.path / _IDENTITY
        try:
            last = Version(**json.loads(identity.read_bytes())) if identity.exists() else Version(secrets.token_hex(4))
        except (ValueError, TypeError):
            raise PlayfieldError(f"{identity} is corrupt; restore it, or pass a new --run-dir") from None
        version = Version(last.run, last.incarnation + 1, updates)
        replace_file(self.path / CONFIG, config.to_toml().encode())
        replace_file(identity, json.dumps({"run": version.run, "incarnation": version.incarnation}).encode())
        return version
