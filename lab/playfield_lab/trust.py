"""The modules that the user has trained games from, folder by folder.

A policy file or a run names its game's module, but may have come from anywhere. So this record is kept in the user's
own state directory, where no download lands.
"""

import contextlib
import hashlib
import os
from pathlib import Path

from playfield.spec import GameSpec
from playfield_env_client.gym_envs import import_module


def _mark(module: str) -> Path:
    state = Path(os.getenv("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return state / "playfield" / "trusted" / hashlib.sha256(os.fsencode(f"{Path.cwd()}\0{module}")).hexdigest()


def remember(game: GameSpec) -> None:
    """Call it only for a game that the user has named. Without a home to write in, --import is still there."""
    if game.gym_module:
        with contextlib.suppress(OSError, RuntimeError):
            _mark(game.gym_module).parent.mkdir(parents=True, exist_ok=True)
            _mark(game.gym_module).touch()


def import_if_trusted(game: GameSpec) -> None:
    with contextlib.suppress(OSError, RuntimeError):
        if game.gym_module and _mark(game.gym_module).exists():
            import_module(game.gym_module)
