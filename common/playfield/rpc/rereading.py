"""Secrets that follow their files, so that they can be replaced while a process runs."""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from playfield.errors import PlayfieldError

log = logging.getLogger(__name__)

T = TypeVar("T")

REREAD_SECONDS = 0.5
_MOST_BYTES = 4 << 20
# Files are replaced one at a time, and some programs empty one before they write it.
_SETTLING_SECONDS = 2.0


class Reread(Generic[T]):
    """What `load` makes of some files. While they cannot be used, the last sound value stays."""

    def __init__(self, what: str, paths: list[Path | None], load: Callable[[], T]) -> None:
        """Raises as `load` does."""
        self.what, self._load = what, load
        self._paths = [path for path in paths if path]
        self._lock = threading.Lock()
        self._contents = self._read()
        self._value = load()
        self._read_at = time.monotonic()
        self._failing_since: float | None = None
        self.stale = False
        """The files have held something that cannot be used for a while."""

    def get(self) -> T:
        """Looks at the files now and then. It gives the same object until they change."""
        if self._paths and time.monotonic() > self._read_at + REREAD_SECONDS:
            return self.get_fresh()
        return self._value

    def get_fresh(self) -> T:
        with self._lock:
            self._read_at = time.monotonic()
            try:
                self._follow()
            except (OSError, PlayfieldError) as error:
                self._fail(error)
            else:
                self._failing_since, self.stale = None, False
            return self._value

    def _follow(self) -> None:
        contents = self._read()
        if contents == self._contents:
            return
        value = self._load()
        if self._read() == contents:
            self._contents, self._value = contents, value
            log.info("reread the %s", self.what)

    def _fail(self, error: Exception) -> None:
        self._failing_since = self._failing_since or self._read_at
        if not self.stale and self._read_at > self._failing_since + _SETTLING_SECONDS:
            self.stale = True
            log.warning("keeping the old %s: %s", self.what, error)

    def _read(self) -> list[bytes | None]:
        return [_contents(path) for path in self._paths]


def _contents(path: Path) -> bytes | None:
    """None for a pipe or a device, which can be read only once."""
    if path.exists() and not path.is_file():
        return None
    with path.open("rb") as file:
        return file.read(_MOST_BYTES)
