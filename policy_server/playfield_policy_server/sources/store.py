"""The policies being served. A call keeps the model that it was given, so a swap never disturbs it."""

import asyncio
import functools
import itertools
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from playfield.errors import InvalidArgument, NotFound, PlayfieldError, Unavailable, suggestion
from playfield.names import game_keys, split_name
from playfield.spec import Version
from playfield.v1.policy_pb2 import ServedPolicy
from playfield_policy_server.inference.model import Model
from playfield_policy_server.metrics import Metrics
from playfield_policy_server.sources.splitting import Dealer

_CATCH_UP_SECONDS = 0.5
_NAMES_IN_A_MESSAGE = 20
# Comparing names takes time in the square of their length.
_LONGEST_TYPO = 64


@dataclass(frozen=True)
class Policy:
    current: Model
    pinnable: Sequence[str] = ()
    """Oldest first."""
    pin: Callable[[str], Awaitable[Model | None]] | None = field(default=None, compare=False)
    """Gives None for a revision that does not exist."""
    canaries: Mapping[Model, float] = field(default_factory=dict)
    """The fraction of the traffic that each takes from `current`."""
    refused: Sequence[str] = ()

    @functools.cached_property
    def serving(self) -> dict[str, Model]:
        return {model.revision: model for model in (*self.canaries, self.current)}

    @functools.cached_property
    def shares(self) -> dict[str, float]:
        others = {model.revision: share for model, share in self.canaries.items() if model is not self.current}
        return {self.current.revision: 1 - sum(others.values()), **others}

    async def find(self, revision: str) -> Model | None:
        return self.serving.get(revision) or (await self.pin(revision) if self.pin else None)

    @functools.cached_property
    def revisions(self) -> list[str]:
        return list(dict.fromkeys([*self.pinnable, self.current.revision]))

    @functools.cached_property
    def description(self) -> ServedPolicy:
        return self.describe(self.current)

    def describe(self, model: Model) -> ServedPolicy:
        return ServedPolicy(
            name=model.name,
            revision=model.revision,
            spec=model.spec.to_proto(),
            revisions=self.revisions,
            shares=self.shares,
            precision=model.precision,
        )


class Refusal(NamedTuple):
    """Of the newest policy that the trainer sent."""

    version: Version | None
    cause: str


class Store:
    def __init__(self, metrics: Metrics) -> None:
        self.policies: Mapping[str, Policy] = {}
        self.not_loaded: Collection[str] = ()
        """Policies that are on disk, and that another replica may have."""
        self.loaded = asyncio.Event()
        self.finished: Version | None = None
        """The last version of a run that is over, if that is what is being served."""
        self._metrics = metrics
        self._changed = asyncio.Event()
        self._by_game: dict[str, list[str]] = {}
        self._refusal: Refusal | None = None
        self._dealers: defaultdict[tuple[str, str], Dealer] = defaultdict(Dealer)

    def replace(self, policies: Mapping[str, Policy]) -> None:
        self._metrics.show_policies(
            {policy.serving[key]: share for policy in policies.values() for key, share in policy.shares.items()}
        )
        self.policies, self._by_game = policies, {}
        self._refusal = self.finished = None
        for name, policy in policies.items():
            for key in game_keys(policy.current.spec.game.name):
                self._by_game.setdefault(key, []).append(name)
        self.loaded.set()
        self._wake()

    def refuse(self, refusal: Refusal) -> None:
        self._refusal = refusal
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    @property
    def names(self) -> str:
        """For a message."""
        more = len(self.policies) - _NAMES_IN_A_MESSAGE
        listed = ", ".join(itertools.islice(self.policies, _NAMES_IN_A_MESSAGE))
        return f"{listed} and {more} more" if more > 0 else listed

    def playing(self, game: str) -> list[str]:
        return self._by_game.get(split_name(game)[0], [])

    def policy(self, name: str) -> Policy:
        if name in self.policies:
            return self.policies[name]
        if not self.policies:
            self._check_not_refused(None)
            raise Unavailable("no policy is loaded yet")
        if not name:
            if len(self.policies) > 1:
                raise InvalidArgument(f"name a policy: this server has {self.names}")
            return next(iter(self.policies.values()))
        if name in self.not_loaded:
            raise Unavailable(f"this replica has not loaded policy {name}; see its log")
        may_be_a_typo = len(name) <= _LONGEST_TYPO and len(self.policies) <= _NAMES_IN_A_MESSAGE
        hint = suggestion(name, self.policies) if may_be_a_typo else ""
        raise NotFound(f"no policy is named {name[:100]!r}{hint or f'; this server has {self.names}'}")

    async def model(self, name: str, revision: str = "", minimum: Version | None = None) -> Model:
        if minimum and not self._reaches(name, minimum):
            await self._catch_up(name, minimum)
        policy = self.policy(name)
        if revision in ("", policy.current.revision):
            return policy.current
        if model := await policy.find(revision):
            return model
        newest = ", ".join(policy.revisions[-_NAMES_IN_A_MESSAGE:])
        raise NotFound(f"{policy.current.name} has no revision {revision[:100]!r}; it has {newest}")

    async def for_call(self, name: str, revision: str = "", minimum: Version | None = None) -> Model:
        """As `model`, but a call that asks for nothing in particular may be dealt to a canary."""
        if revision or minimum:
            return await self.model(name, revision, minimum)
        return self._deal(self.policy(name), "calls")

    def for_new_game(self, name: str) -> Model:
        return self._deal(self.policy(name), "games")

    async def for_game_on(self, name: str, revision: str) -> Model:
        """The revision that a game began with or, if that has been withdrawn or refused, the current one."""
        try:
            kept = await self.policy(name).find(revision) if revision else None
        except Unavailable:
            raise
        except PlayfieldError:
            kept = None
        return kept or self.policy(name).current

    def _deal(self, policy: Policy, what: str) -> Model:
        if not policy.canaries:
            return policy.current
        return self._dealers[policy.current.name, what].deal(policy.canaries, policy.current)

    async def _catch_up(self, name: str, minimum: Version) -> None:
        try:
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                while not self._reaches(name, minimum):
                    self._check_not_refused(minimum)
                    await self._changed.wait()
        except TimeoutError:
            have = self.policies and f"has version {self.policy(name).current.spec.version}"
            raise Unavailable(f"this replica {have or 'has no policy yet'}, and the call needs {minimum}") from None

    def _check_not_refused(self, needed: Version | None) -> None:
        if not self._refusal:
            return
        version, cause = self._refusal
        if needed is None or version is None or version.reaches(needed):
            raise PlayfieldError(f"the trainer's policy cannot be used: {cause}")

    def _reaches(self, name: str, minimum: Version) -> bool:
        return bool(self.policies) and self.policy(name).current.spec.version.reaches(minimum)
