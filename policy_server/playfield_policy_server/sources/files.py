"""Keeps the store in step with policy files on disk. A file that is refused leaves the old one serving."""

import asyncio
import contextlib
import functools
import hashlib
import logging
import time
from pathlib import Path
from typing import NamedTuple

from playfield.errors import InvalidArgument, PlayfieldError
from playfield_policy_server.inference.model import Model, load_model
from playfield_policy_server.metrics import Metrics
from playfield_policy_server.sources.layout import Entry, scan
from playfield_policy_server.sources.store import Policy, Store

log = logging.getLogger(__name__)

_PINNED_IN_MEMORY = 8
_ABSENT_SECONDS = 10.0


def load_file(path: Path, name: str = "", revision: str = "") -> Model:
    try:
        data = path.read_bytes()
        return load_model(data, name or path.stem, revision or hashlib.sha256(data).hexdigest()[:12])
    except (InvalidArgument, OSError) as error:
        raise InvalidArgument(f"cannot use {path}: {getattr(error, 'strerror', error)}") from None


class _File(NamedTuple):
    """Equal for as long as the file is unchanged."""

    name: str
    revision: str
    path: Path
    stamp: tuple[int, ...]

    @classmethod
    def at(cls, name: str, revision: str, path: Path) -> "_File":
        with contextlib.suppress(OSError):
            stat = path.stat()
            return cls(name, revision, path, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
        return cls(name, revision, path, ())


class FileSource:
    def __init__(self, path: Path, poll_seconds: float, store: Store, metrics: Metrics) -> None:
        self._path, self._poll_seconds, self._store, self._metrics = path, poll_seconds, store, metrics
        self._current: dict[str, tuple[_File, Model]] = {}
        self._pinned: dict[_File, asyncio.Task[Model]] = {}
        self._refused: dict[_File, str] = {}
        self._seen_at: dict[str, float] = {}

    async def start(self) -> None:
        """Raises if there is nothing to serve."""
        await self._refresh()
        if not self._store.policies:
            raise PlayfieldError(next(iter(self._refused.values()), f"{self._path} holds no .onnx policy"))
        for reason in self._refused.values():
            log.warning("%s", reason)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._poll_seconds)
            try:
                await self._refresh()
            except OSError as error:
                log.warning("cannot read %s, so nothing changes: %s", self._path, error)

    async def _refresh(self) -> None:
        now, policies, present = time.monotonic(), {}, set()
        for name, entry in scan(self._path).items():
            files = {revision: _File.at(name, revision, path) for revision, path in entry.files.items()}
            present |= {*files.values(), *await self._choose(name, entry, files)}
            if name in self._current:
                self._seen_at[name] = now
                pinnable = {
                    revision: functools.partial(self._pin, file)
                    for revision, file in files.items()
                    if revision and file not in self._refused
                }
                policies[name] = Policy(self._current[name][1], pinnable)
        for name in self._current.keys() - policies.keys():
            # Replacing a file by delete and copy leaves a gap. And with nothing else to serve, old beats none.
            if now - self._seen_at[name] < _ABSENT_SECONDS or not policies:
                policies[name] = self._store.policies[name]
            else:
                log.info("policy %s is gone from %s", name, self._path)
                del self._current[name], self._seen_at[name]
        self._refused = {file: reason for file, reason in self._refused.items() if file in present}
        self._pinned = {file: task for file, task in self._pinned.items() if file in present}
        if policies:
            self._store.replace(policies)

    async def _choose(self, name: str, entry: Entry, files: dict[str, _File]) -> list[_File]:
        """Makes the chosen revision current, or else the newest that loads. Returns the candidates."""
        candidates = list(reversed(files.values()))
        if entry.chosen:
            folder = candidates[0].path.parent
            candidates = [files.get(entry.chosen) or _File.at(name, entry.chosen, folder / f"{entry.chosen}.onnx")]
        serving = self._current[name][0] if name in self._current else None
        if serving and entry.chosen == "":
            # `echo 3 > current` empties the file before it writes. That moment must not undo a rollback.
            return candidates
        for file in candidates:
            if file == serving:
                break
            with contextlib.suppress(PlayfieldError):
                self._current[name] = file, await self._load(file)
                log.info("serving %s, revision %s", name, self._current[name][1].revision)
                break
            # A bad copy over the file being served is no reason to go back to an older revision.
            if serving and file.path == serving.path:
                break
        return candidates

    async def _load(self, file: _File) -> Model:
        if file not in self._refused:
            try:
                return await asyncio.to_thread(load_file, file.path, file.name, file.revision)
            except InvalidArgument as error:
                self._refused[file] = str(error)
                self._metrics.load_failures.inc()
                if self._store.policies:
                    log.warning("%s", error)
                raise PlayfieldError(str(error)) from None
        raise PlayfieldError(self._refused[file])

    async def _pin(self, file: _File) -> Model:
        task = self._pinned.pop(file) if file in self._pinned else asyncio.create_task(self._load(file))
        self._pinned[file] = task
        if len(self._pinned) > _PINNED_IN_MEMORY:
            del self._pinned[next(iter(self._pinned))]
        try:
            return await asyncio.shield(task)
        except PlayfieldError:
            # The reason names a path on this machine, so it stays in the log.
            raise PlayfieldError(f"revision {file.revision} of {file.name} was refused; see the server's log") from None
