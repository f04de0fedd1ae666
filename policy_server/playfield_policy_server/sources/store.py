"""The policies being served. A call keeps the model that it was given, so a swap never disturbs it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from playfield.errors import InvalidArgument, NotFound, Unavailable, suggestion
from playfield.spec import Version
from playfield_policy_server.inference.model import Model
from playfield_policy_server.metrics import Metrics

_CATCH_UP_SECONDS = 0.5


@dataclass(frozen=True)
class Policy:
    current: Model
    pinnable: Mapping[str, Callable[[], Awaitable[Model]]] = field(default_factory=dict)
    """How to get each revision on offer, oldest first."""

    @property
    def revisions(self) -> list[str]:
        return list(dict.fromkeys([*self.pinnable, self.current.revision]))


class Store:
    def __init__(self, metrics: Metrics) -> None:
        self.policies: Mapping[str, Policy] = {}
        self.loaded = asyncio.Event()
        self._metrics = metrics
        self._changed = asyncio.Event()

    def replace(self, policies: Mapping[str, Policy]) -> None:
        models = [policy.current for policy in policies.values()]
        if models != [policy.current for policy in self.policies.values()]:
            self._metrics.show_policies(models)
        self.policies = policies
        self.loaded.set()
        self._changed.set()
        self._changed = asyncio.Event()

    def policy(self, name: str) -> Policy:
        if not self.policies:
            raise Unavailable("no policy is loaded yet")
        if not name:
            if len(self.policies) > 1:
                raise InvalidArgument(f"name a policy: this server has {', '.join(self.policies)}")
            return next(iter(self.policies.values()))
        if name not in self.policies:
            hint = suggestion(name, self.policies) or f"; this server has {', '.join(self.policies)}"
            raise NotFound(f"no policy is named {name!r}{hint}")
        return self.policies[name]

    async def model(self, name: str, revision: str = "", minimum: Version | None = None) -> Model:
        if minimum and not self._reaches(name, minimum):
            try:
                async with asyncio.timeout(_CATCH_UP_SECONDS):
                    while not self._reaches(name, minimum):
                        await self._changed.wait()
            except TimeoutError:
                have = self.policy(name).current.spec.version
                raise Unavailable(f"this replica has version {have}, and the call needs {minimum}") from None
        policy = self.policy(name)
        if revision in ("", policy.current.revision):
            return policy.current
        if revision not in policy.pinnable:
            raise NotFound(
                f"{policy.current.name} has no revision {revision!r}; it has {', '.join(policy.revisions[-20:])}"
            )
        return await policy.pinnable[revision]()

    def _reaches(self, name: str, minimum: Version) -> bool:
        return bool(self.policies) and self.policy(name).current.spec.version.reaches(minimum)
