"""Files that are replaced whole: a reader, or a crash, finds the old content or the new and nothing between."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from playfield.errors import PlayfieldError


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """A write that fails, as on a full disk, does not say which file it was to."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def sync_folder(folder: Path) -> None:
    """Makes the names in it survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_file(path: Path, data: bytes, *, durable: bool = True) -> None:
    """A link is followed, a mode is kept, and a pipe or a device is written to. `durable` outlasts a power cut."""
    with naming(path):
        if path.exists() and not path.is_file():
            path.write_bytes(data)
            return
        target = Path(os.path.realpath(path))
        partial = target.with_name(f".{target.name[-60:]}.partial")
        try:
            with partial.open("wb") as file:
                if target.exists():
                    _copy_access(target, partial)
                file.write(data)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
        if durable:
            sync_folder(target.parent)


def _copy_access(source: Path, target: Path) -> None:
    owner = source.stat()
    # Only root may give a file away, and some file systems have no owners or modes.
    with contextlib.suppress(PermissionError):
        os.chown(target, owner.st_uid, owner.st_gid)
    with contextlib.suppress(PermissionError):
        shutil.copymode(source, target)


def read_json(path: Path) -> dict[str, Any]:
    """Empty until the file is first written."""
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError, RecursionError):
        raise PlayfieldError(f"{path} is corrupt; restore it or remove it") from None
