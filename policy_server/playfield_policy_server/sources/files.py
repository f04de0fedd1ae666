"""Keeps the store in step with policy files on disk. A file that is refused leaves the old one serving."""

import asyncio
import functools
import logging
import time
from pathlib import Path

from playfield.errors import PlayfieldError, Unavailable, printable
from playfield.threads import Lane
from playfield_policy_server.inference.model import Model
from playfield_policy_server.memory import room_for_policies
from playfield_policy_server.metrics import Metrics
from playfield_policy_server.settings import ServeSettings
from playfield_policy_server.sources.layout import Entry, File, Layout, natural
from playfield_policy_server.sources.loading import Loaded, Loader
from playfield_policy_server.sources.store import Policy, Store

log = logging.getLogger(__name__)

_PINNED_IN_MEMORY = 8
_PINS_WAITING = 16
_ABSENT_SECONDS = 10.0
_STARTING_SECONDS, _NEWCOMERS_SECONDS = 20.0, 1.0
# A large folder is looked at less often, so that looking takes no more than this share of a core.
_SCAN_SHARE = 0.05


class FileSource:
    def __init__(self, path: Path, settings: ServeSettings, store: Store, metrics: Metrics) -> None:
        self._path, self._settings, self._store = path, settings, store
        self._layout, self._scans = Layout(path), Lane(1, "scanning")
        self._loader = Loader(metrics, self._report)
        self._entries: dict[str, Entry] = {}
        self._current: dict[str, Loaded] = {}
        self._seen_at: dict[str, float] = {}
        self._pinned: dict[File, Loaded] = {}
        self._pinning: dict[File, asyncio.Task[Loaded | None]] = {}
        self._scan_seconds = 0.0
        self._held_back: list[str] | None = []
        """What went wrong while starting. If nothing can be served, the first of these is the error."""
        self._complaints: set[str] = set()
        self._old_complaints: set[str] = set()

    async def start(self) -> None:
        """Raises if there is nothing to serve."""
        await self._refresh()
        reasons, self._held_back = self._held_back or [], None
        if not self._store.policies:
            raise PlayfieldError(reasons[0] if reasons else f"{self._path} holds no .onnx policy")
        for reason in reasons:
            log.warning("%s", reason)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(max(self._settings.poll_seconds, self._scan_seconds / _SCAN_SHARE))
            await self._refresh()

    def close(self) -> None:
        for task in self._pinning.values():
            task.cancel()
        self._loader.close()
        self._scans.close()

    def _report(self, reason: str) -> None:
        if self._held_back is None:
            log.warning("%s", printable(reason))
        else:
            self._held_back.append(printable(reason))

    def _complain(self, reason: str) -> None:
        """Once, for as long as every look finds the same."""
        if reason not in self._old_complaints and reason not in self._complaints:
            self._report(reason)
        self._complaints.add(reason)

    def _scan(self) -> dict[str, Entry]:
        began = time.thread_time()
        entries = self._layout.scan()
        self._scan_seconds = time.thread_time() - began
        return entries

    async def _refresh(self) -> None:
        self._old_complaints, self._complaints = self._complaints, set()
        try:
            self._entries = await self._scans.run(self._scan)
        except (OSError, MemoryError) as error:
            self._complain(f"cannot read {self._path}: {getattr(error, 'strerror', 'out of memory')}")
            return
        self._loader.forget_all_but(lambda: {file for entry in self._entries.values() for file in entry.files.values()})
        self._drop_absent()
        for name in [name for name in self._current if name in self._entries]:
            await self._choose(name, self._entries[name])
        await self._add_newcomers()
        self._publish()

    async def _add_newcomers(self) -> None:
        """The latest first, and for a limited time, so that a heap of bad files holds up no good one for long."""
        waiting = [name for name in self._entries if name not in self._current]
        starting = self._held_back is not None
        if not starting:
            waiting.sort(
                key=lambda name: max(file.stamp[-1:] for file in self._entries[name].files.values()), reverse=True
            )
        deadline = time.monotonic() + (_STARTING_SECONDS if starting else _NEWCOMERS_SECONDS)
        for name in waiting:
            if len(self._current) >= self._settings.max_policies:
                self._complain(f"some policies are not served, as --max-policies is {self._settings.max_policies}")
                return
            if self._current and time.monotonic() > deadline:
                return
            await self._choose(name, self._entries[name])

    def _drop_absent(self) -> None:
        now, present = time.monotonic(), self._current.keys() & self._entries.keys()
        self._seen_at |= dict.fromkeys(present, now)
        # Replacing a file by delete and copy leaves a gap. And with nothing else to serve, old beats none.
        for name in self._current.keys() - present:
            if present and now - self._seen_at[name] >= _ABSENT_SECONDS:
                log.info("policy %s is gone from %s", name, self._path)
                del self._current[name], self._seen_at[name]

    def _publish(self) -> None:
        policies = {name: self._policy(name) for name in sorted(self._current)}
        self._store.not_loaded = self._entries.keys() - policies.keys()
        if policies and policies != self._store.policies:
            self._store.replace(policies)

    def _policy(self, name: str) -> Policy:
        files = self._entries[name].files if name in self._entries else {}
        on_offer = [revision for revision, file in files.items() if revision and not self._loader.is_refused(file)]
        return Policy(self._current[name].model, on_offer, functools.partial(self._pin, name))

    def _candidates(self, name: str, entry: Entry) -> list[str]:
        """The revisions to serve, best first."""
        newest_first = list(reversed(entry.files))
        if entry.chosen is None:
            return newest_first
        named = [entry.chosen] if entry.chosen in entry.files else []
        if entry.chosen and not named:
            self._complain(f"`current` of {name} names {entry.chosen[:100]}.onnx: No such file; it must be UTF-8 text")
        # `echo 3 > current` empties the file before it writes. That moment must not undo a rollback.
        if name in self._current:
            return named
        # A new replica has nothing to go on with. What came before the chosen revision was not rolled back from.
        limit = natural(entry.chosen)
        older = [revision for revision in newest_first if natural(revision) < limit]
        return list(dict.fromkeys([*named, *older, *newest_first]))

    async def _choose(self, name: str, entry: Entry) -> None:
        """Makes the best revision that loads the current one."""
        serving = self._current[name].file if name in self._current else None
        for revision in self._candidates(name, entry):
            file = entry.files[revision]
            if file == serving:
                break
            if not self._loader.is_refused(file) and await self._make_current(name, revision, file):
                break
            # A bad copy over the file being served is no reason to go back to an older revision.
            if serving and file.path == serving.path:
                break

    async def _make_current(self, name: str, revision: str, file: File) -> bool:
        loaded = await self._loader.load(file, name, revision, lambda: self._room(replacing=name))
        if loaded:
            self._current[name], self._seen_at[name] = loaded, time.monotonic()
            self._unpin_to_fit()
            if self._held_back is None:
                # At once, since the next file may take long to try.
                self._publish()
            log.info("serving %s, revision %s", name, loaded.model.revision)
        return bool(loaded)

    def _room(self, replacing: str | None = None) -> int:
        """Pinned revisions do not count, since they give way."""
        return room_for_policies() - sum(loaded.memory for name, loaded in self._current.items() if name != replacing)

    def _unpin_to_fit(self) -> None:
        while self._pinned:
            memory = sum(loaded.memory for loaded in self._pinned.values())
            if len(self._pinned) <= _PINNED_IN_MEMORY and memory <= self._room():
                return
            del self._pinned[next(iter(self._pinned))]

    async def _pin(self, name: str, revision: str) -> Model | None:
        file = self._entries[name].files.get(revision) if name in self._entries else None
        if not file:
            return None
        loaded = self._pinned.pop(file, None) or await self._load_pinned(name, revision, file)
        if not loaded:
            # The reason names a path on this machine, so it stays in the log.
            raise PlayfieldError(f"revision {revision} of {name} was refused; see the server's log")
        self._pinned[file] = loaded
        if len(self._pinned) > _PINNED_IN_MEMORY:
            self._unpin_to_fit()
        return loaded.model

    async def _load_pinned(self, name: str, revision: str, file: File) -> Loaded | None:
        """It goes on if the caller gives up, so that a retry finds it loaded."""

        async def load() -> Loaded | None:
            try:
                if loaded := await self._loader.load(file, name, revision, self._room):
                    self._pinned[file] = loaded
                    self._unpin_to_fit()
                return loaded
            finally:
                del self._pinning[file]

        if self._loader.is_refused(file):
            return None
        if file not in self._pinning:
            if len(self._pinning) >= _PINS_WAITING:
                raise Unavailable(f"overloaded: {_PINS_WAITING} revisions are waiting to load; retry with backoff")
            self._pinning[file] = asyncio.create_task(load())
        return await asyncio.shield(self._pinning[file])
