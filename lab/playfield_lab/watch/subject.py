"""What is watched."""

from pathlib import Path
from typing import NamedTuple

from playfield.rpc.security import ClientSecurity
from playfield_lab.settings import WhichPolicy


class Subject(NamedTuple):
    source: Path | str
    """A path, or the addresses of policy servers."""
    run: Path | None
    """The same path, if it is a run's."""
    which: WhichPolicy
    security: ClientSecurity
    greedy: bool
    module: str | None
    """It registers the game, and the user named it."""

    @property
    def kind(self) -> str:
        if self.run:
            return "run"
        return "file" if isinstance(self.source, Path) else "server"
