"""Which policies and revisions a path holds.

FILE.onnx                    one policy, named FILE
RUN_DIR                      its policy.onnx, named after the folder
DIR/NAME.onnx                a policy for each file
DIR/NAME/REVISION.onnx       revisions in natural order; DIR/NAME/current may name the one to serve
DIR/NAME/REVISION/model.onnx the same, as Triton lays it out
"""

import re
from pathlib import Path
from typing import NamedTuple


class Entry(NamedTuple):
    files: dict[str, Path]
    """By revision, oldest first. A file with no revision in its name is under ""."""
    chosen: str | None = None
    """What the file `current` says, if there is one."""


def _visible(folder: Path, pattern: str) -> list[Path]:
    return [path for path in folder.glob(pattern) if not any(part[0] == "." for part in path.relative_to(folder).parts)]


def _natural(revision: str) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", revision))]


def _entry(folder: Path) -> Entry:
    if (folder / "policy.onnx").is_file():
        return Entry({"": folder / "policy.onnx"})
    files = {path.stem: path for path in _visible(folder, "*.onnx")}
    files |= {path.parent.name: path for path in _visible(folder, "*/model.onnx")}
    choice = folder / "current"
    chosen = choice.read_text("utf-8-sig", "replace").strip().removesuffix(".onnx") if choice.is_file() else None
    return Entry({name: files[name] for name in sorted(files, key=_natural)}, chosen)


def scan(path: Path) -> dict[str, Entry]:
    if not path.is_dir():
        return {path.stem: Entry({"": path})}
    own = _entry(path)
    if own.files and all(re.fullmatch(r"(v?[0-9]+)?", revision) for revision in own.files):
        return {path.absolute().name or path.resolve().name: own}
    entries = {file.stem: Entry({"": file}) for file in _visible(path, "*.onnx")}
    entries |= {
        folder.name: entry for folder in _visible(path, "*") if folder.is_dir() and (entry := _entry(folder)).files
    }
    return dict(sorted(entries.items()))
