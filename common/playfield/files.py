"""Files that are replaced whole: a reader, or a crash, finds the old content or the new and nothing between."""

import json
import os
from pathlib import Path
from typing import Any

from playfield.errors import PlayfieldError


def replace_file(path: Path, data: bytes, *, durable: bool = True) -> None:
    """With `durable`, the content also survives a power cut."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


def read_json(path: Path) -> dict[str, Any]:
    """Empty until the file is first written."""
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError):
        raise PlayfieldError(f"{path} is corrupt; restore it or remove it") from None
