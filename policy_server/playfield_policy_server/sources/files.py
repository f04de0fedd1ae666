"""Keeps the store in step with policy files on disk. A file that is refused leaves the old one serving."""

import asyncio
import dataclasses
import functools
import logging
import time
from collections.abc import Iterable
from pathlib import Path

from playfield.errors import PlayfieldError, Unavailable, printable
from playfield.names import game_keys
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


def _last_change(entry: Entry) -> tuple[int, ...]:
    return max((file.stamp[-1:] for file in entry.files.values()), default=())


def _interface(model: Model) -> tuple[object, ...]:
    """What a caller must be able to rely on, whichever revision answers."""
    game = model.spec.game
    return game_keys(game.name), game.observation_shape, game.actions


class FileSource:
    def __init__(self, path: Path, settings: ServeSettings, store: Store, metrics: Metrics) -> None:
        self._path, self._settings, self._store = path, settings, store
        self._layout, self._scans = Layout(path), Lane(1, "scanning")
        self._loader = Loader(metrics, self._report)
        self._entries: dict[str, Entry] = {}
        self._current: dict[str, Loaded] = {}
        self._canaries: dict[str, dict[Loaded, float]] = {}
        """The revisions that take a share of each policy's traffic from its current one."""
        self._deployed = False
        self._seen_at: dict[str, float] = {}
        self._pinned: dict[File, Loaded] = {}
        self._pinning: dict[File, asyncio.Task[Loaded | None]] = {}
        self._scan_seconds = 0.0
        self._held_back: list[str] | None = []
        """What went wrong while starting. If nothing can be served, the first of these is the error."""
        self._complaints: set[str] = set()
        self._old_complaints: set[str] = set()

    async def start(self, deployed: bool = False) -> None:
        """Raises if there is nothing to serve. Only a `deployed` server waits on an empty folder, or splits traffic."""
        self._deployed = deployed
        await self._refresh()
        reasons, self._held_back = self._held_back or [], None
        if not self._store.policies:
            if reasons or not deployed:
                raise PlayfieldError(reasons[0] if reasons else f"{self._path} holds no .onnx policy")
            log.warning("%s holds no .onnx policy yet; not ready until it does", self._path)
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
            found = await self._scans.run(self._scan)
        except (OSError, MemoryError) as error:
            self._complain(f"cannot read {self._path}: {getattr(error, 'strerror', 'out of memory')}")
            return
        self._entries = {name: self._settle(name, entry) for name, entry in found.items()}
        self._loader.forget_all_but(lambda: {file for entry in self._entries.values() for file in entry.files.values()})
        self._drop_absent()
        for name in [name for name in self._current if name in self._entries]:
            await self._choose(name, self._entries[name])
        await self._add_newcomers()
        self._publish()

    def _settle(self, name: str, entry: Entry) -> Entry:
        """Without its withdrawn revisions. A `current` that says nothing usable leaves the last split in force."""
        choice = entry.choice
        if choice.problem:
            self._complain(f"cannot use `current` of {name}: {choice.problem}")
        if choice.main == "" and name in self._entries:
            choice = dataclasses.replace(self._entries[name].choice, main="")
        if not choice.withdrawn:
            return Entry(entry.files, choice)
        return Entry({key: file for key, file in entry.files.items() if key not in choice.withdrawn}, choice)

    async def _add_newcomers(self) -> None:
        """The latest first, and for a limited time, so that a heap of bad files holds up no good one for long."""
        waiting = [name for name in self._entries if name not in self._current]
        starting = self._held_back is not None
        if not starting:
            waiting.sort(key=lambda name: _last_change(self._entries[name]), reverse=True)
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
                self._canaries.pop(name, None)

    def _publish(self) -> None:
        policies = {name: self._policy(name) for name in sorted(self._current)}
        self._store.not_loaded = self._entries.keys() - policies.keys()
        if policies and policies != self._store.policies:
            self._store.replace(policies)

    def _policy(self, name: str) -> Policy:
        files = self._entries[name].files if name in self._entries else {}
        on_offer = [revision for revision, file in files.items() if revision and not self._loader.is_refused(file)]
        refused = [revision for revision, file in files.items() if revision and self._loader.is_refused(file)]
        shares = {loaded.model: share for loaded, share in self._canaries.get(name, {}).items()}
        return Policy(self._current[name].model, on_offer, functools.partial(self._pin, name), shares, refused)

    def _candidates(self, name: str, entry: Entry) -> list[str]:
        """The revisions to serve, best first."""
        newest_first, chosen = list(reversed(entry.files)), entry.choice.main
        if chosen is None:
            return newest_first
        if not chosen and name not in self._current:
            chosen = entry.choice.first
        named = [chosen] if chosen in entry.files else []
        if chosen and not named:
            self._complain(f"`current` of {name} names {chosen[:100]}.onnx: No such file; it must be UTF-8 text")
        # `echo 3 > current` empties the file before it writes. That moment must not undo a rollback.
        if name in self._current and self._current[name].model.revision not in entry.choice.withdrawn:
            return named
        # A new replica has nothing to go on with. What came before the chosen revision was not rolled back from.
        limit = natural(chosen)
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
        if self._deployed and name in self._current:
            await self._split(name, entry)

    async def _split(self, name: str, entry: Entry) -> None:
        """The share of a revision that cannot be served stays with the current one."""
        current, canaries = self._current[name], {}
        for revision, share in entry.choice.shares.items():
            if not (file := entry.files.get(revision)):
                self._complain(f"`current` of {name} gives a share to {revision[:100]}.onnx: No such file")
            elif file != current.file and (loaded := await self._load_canary(name, revision, file)):
                canaries[loaded] = share
        before = self._canaries.get(name, {})
        if canaries == before:
            return
        self._canaries[name] = canaries
        for loaded in canaries:
            self._pinned.pop(loaded.file, None)
        self._retire(before.keys() - canaries.keys() - {current})
        self._publish()
        shares = self._store.policies[name].shares
        log.info("serving %s: %s", name, ", ".join(f"{share:.1%} revision {key}" for key, share in shares.items()))

    async def _load_canary(self, name: str, revision: str, file: File) -> Loaded | None:
        loaded = self._in_memory(name, file) or await self._loader.load(file, name, revision, self._room)
        if loaded and _interface(loaded.model) != _interface(self._current[name].model):
            self._complain(f"revision {revision} of {name} gets no share: its game, observations or actions differ")
            # So that it is not loaded again at every look.
            self._retire([loaded])
            return None
        return loaded

    def _in_memory(self, name: str, file: File) -> Loaded | None:
        canaries = {loaded.file: loaded for loaded in self._canaries.get(name, ())}
        return canaries.get(file) or self._pinned.get(file)

    def _retire(self, revisions: Iterable[Loaded]) -> None:
        """Games in progress go on with these, for as long as their files are there."""
        for loaded in revisions:
            entry = self._entries.get(loaded.model.name)
            if entry and entry.files.get(loaded.model.revision) == loaded.file:
                self._pinned[loaded.file] = loaded
        self._unpin_to_fit()

    async def _make_current(self, name: str, revision: str, file: File) -> bool:
        room = functools.partial(self._room, replacing=name)
        loaded = self._in_memory(name, file) or await self._loader.load(file, name, revision, room)
        if loaded:
            before = self._current.get(name)
            self._current[name], self._seen_at[name] = loaded, time.monotonic()
            self._pinned.pop(file, None)
            self._retire([before] if before else [])
            if self._held_back is None:
                # At once, since the next file may take long to try.
                self._publish()
            log.info("serving %s, revision %s", name, loaded.model.revision)
        return bool(loaded)

    def _room(self, replacing: str | None = None) -> int:
        """Pinned revisions do not count, since they give way."""
        current = [loaded for name, loaded in self._current.items() if name != replacing]
        canaries = [loaded for shares in self._canaries.values() for loaded in shares]
        return room_for_policies() - sum(loaded.memory for loaded in {*current, *canaries})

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
