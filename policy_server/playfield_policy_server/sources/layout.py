"""Which policies and revisions a path holds. Nothing in a folder, whatever its kind or name, makes this fail or wait.

FILE.onnx                    one policy, named FILE
RUN_DIR                      its policy.onnx, named after the folder
DIR/NAME.onnx                a policy for each file
DIR/NAME/REVISION.onnx       revisions in natural order; DIR/NAME/current may say which to serve
DIR/NAME/REVISION/model.onnx the same, as Triton lays it out
"""

import contextlib
import os
import re
import stat
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from playfield.errors import InvalidArgument, printable
from playfield_policy_server.sources.choice import Choice, parse_choice

_RUN_POLICY, _RUN_CONFIG, _CHOICE = "policy.onnx", "config.toml", "current"
_CHOICE_BYTES = 1024
_NUMBERED = re.compile(r"v?[0-9]+")


class File(NamedTuple):
    """Equal for as long as the file is unchanged."""

    path: str
    size: int = 0
    stamp: tuple[int, ...] = ()
    """It ends with the time of the last change, and is empty if the file cannot be reached."""

    @classmethod
    def at(cls, path: str) -> "File":
        with contextlib.suppress(OSError):
            status = os.stat(path)  # noqa: PTH116 (there may be thousands, and a Path costs more than the call)
            return cls(path, status.st_size, (status.st_ino, status.st_mtime_ns, status.st_ctime_ns))
        return cls(path)


class Entry(NamedTuple):
    files: dict[str, File]
    """By revision, oldest first. A file with no revision in its name is under ""."""
    choice: Choice = Choice()
    """What the file `current` says."""


def presentable(name: str) -> str:
    """Fit for a reply, a metric and a log: control characters, and bytes that are not UTF-8, are spelt out."""
    return re.sub("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: printable(match[0]), name)


def read_regular(path: str, most: int) -> bytes:
    """Refuses a pipe or a device, where reading might never end, and anything above `most` bytes."""
    if not stat.S_ISREG(Path(path).stat().st_mode):
        raise InvalidArgument("it is not a regular file")
    # It may have been replaced by a pipe since.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        size = os.fstat(file.fileno()).st_size
        if size > most:
            raise InvalidArgument(f"it has {size:,} bytes, and this server has the memory for {most:,}")
        return file.read(size) or b""


def natural(revision: str) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", revision))]


class _Folder:
    """One listing, without the hidden names."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.names: set[str] = set()
        self.files: dict[str, File] = {}
        self.folders: dict[str, str] = {}
        with os.scandir(path) as listing:
            for item in listing:
                if not item.name.startswith("."):
                    self._add(item)

    def _add(self, item: os.DirEntry[str]) -> None:
        self.names.add(item.name)
        with contextlib.suppress(OSError):
            if item.is_dir():
                self.folders[presentable(item.name)] = item.path
                return
        if item.name.endswith(".onnx"):
            self.files[presentable(item.name.removesuffix(".onnx"))] = File.at(item.path)

    def revisions(self) -> dict[str, File]:
        nested = {name: File.at(f"{path}/model.onnx") for name, path in self.folders.items()}
        return self.files | {name: file for name, file in nested.items() if file.stamp}

    def choice(self, revisions: Collection[str]) -> Choice:
        if _CHOICE not in self.names:
            return Choice()
        try:
            text = read_regular(f"{self.path}/{_CHOICE}", _CHOICE_BYTES).decode("utf-8-sig", "replace")
        except (OSError, InvalidArgument):
            return Choice("", problem=f"it must be a file of up to {_CHOICE_BYTES} bytes that this server can read")
        if "\0" in text:
            # UTF-16, which names no revision.
            return Choice(presentable(text.strip()))
        lines = (presentable(line.replace("\t", " ").strip()) for line in text.split("\n"))
        return parse_choice("\n".join(lines), revisions)

    def entry(self) -> Entry:
        files = self.revisions()
        has_revisions = _CHOICE in self.names or any(map(_NUMBERED.fullmatch, files))
        if "policy" in self.files and (_RUN_CONFIG in self.names or not has_revisions):
            return Entry({"": self.files["policy"]})
        # Beside revisions, a policy.onnx is a stray: it can be pinned, but is not the newest.
        order = sorted(files, key=lambda revision: (revision != "policy", natural(revision)))
        return Entry({revision: files[revision] for revision in order}, self.choice(files))

    def is_one_policy(self) -> bool | None:
        """None while it holds nothing to tell by."""
        if _RUN_POLICY in self.names and _RUN_CONFIG in self.names:
            return True
        others = self.revisions().keys() - {"policy"}
        numbered = [revision for revision in others if _NUMBERED.fullmatch(revision)]
        if others:
            return len(numbered) == len(others) or (bool(numbered) and _CHOICE in self.names)
        if _RUN_POLICY in self.names:
            return not self.policies_in_folders()
        return False if self.policies_in_folders() else None

    def policies_in_folders(self) -> dict[str, Entry]:
        entries = {}
        for name, path in self.folders.items():
            with contextlib.suppress(OSError):
                entries[name] = _Folder(path).entry()
        return {name: entry for name, entry in entries.items() if entry.files}


class Layout:
    """Whether a folder is one policy or several is settled once, so that no newcomer can rename what is served."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._is_folder = path.is_dir()
        self._is_one_policy: bool | None = None

    def scan(self) -> dict[str, Entry]:
        """Raises OSError only if the folder itself cannot be listed."""
        if not self._is_folder:
            return {presentable(self._path.stem): Entry({"": File.at(str(self._path))})}
        folder = _Folder(str(self._path))
        if self._is_one_policy is None:
            self._is_one_policy = folder.is_one_policy()
        if self._is_one_policy:
            name, entry = self._path.absolute().name or self._path.resolve().name, folder.entry()
            return {presentable(name): entry} if entry.files else {}
        entries = {name: Entry({"": file}) for name, file in folder.files.items()} | folder.policies_in_folders()
        return dict(sorted(entries.items()))
