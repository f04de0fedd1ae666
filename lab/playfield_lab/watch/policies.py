"""The policies that can play, and the way to the policy server that has them."""

import contextlib
import functools
import tempfile
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import NamedTuple

from playfield.client.asynchronous import AsyncPolicyClient, ServedPolicy
from playfield.errors import InvalidArgument, NotFound, PlayfieldError, Unavailable, suggestion
from playfield.spec import PolicySpec
from playfield_lab.private_server import private_server
from playfield_lab.watch.subject import Subject
from playfield_trainer.run.stored import KEPT, POLICY

_CHECKPOINTED = "checkpointed"
_PATIENCE_SECONDS, _LOADING_SECONDS = 3.0, 20.0

Connect = Callable[..., AsyncPolicyClient]


class NoPolicyYet(Unavailable):
    """The server follows a trainer that has not begun."""


class Choice(NamedTuple):
    """With no revision, it is whichever is current."""

    policy: str
    revision: str = ""
    steps: int | None = None


class Offer(NamedTuple):
    earlier: list[Choice]
    """Oldest first."""
    newest: Choice


def _offer_of_run(served: dict[str, ServedPolicy]) -> Offer:
    """A checkpoint comes every 20 s, so a kept policy may be newer."""
    kept = served[KEPT].revisions if KEPT in served else ()
    choices = {int(revision): Choice(KEPT, revision, int(revision)) for revision in kept if revision.isdecimal()}
    if _CHECKPOINTED in served:
        steps = served[_CHECKPOINTED].spec.steps
        choices[steps] = Choice(_CHECKPOINTED, "", steps)
    if not choices:
        raise NotFound("the run has no policy")
    *earlier, newest = (choices[steps] for steps in sorted(choices))
    # The checkpointed one is about to be replaced, so it is no place to go back to.
    return Offer([choice for choice in earlier if choice.revision], newest)


def _offer_of_server(served: dict[str, ServedPolicy], name: str) -> Offer:
    if not name and len(served) > 1:
        raise InvalidArgument(f"there are several policies, so pass --name with one of {', '.join([*served][:20])}")
    if not served:
        raise NoPolicyYet("the server has no policy yet")
    name = name or next(iter(served))
    if name not in served:
        raise NotFound(f"no policy is named {name!r}{suggestion(name, served)}")
    policy = served[name]
    earlier = [Choice(name, revision) for revision in policy.revisions if revision != policy.revision]
    return Offer(earlier, Choice(name, "", policy.spec.steps))


class Policies:
    def __init__(self, connect: Connect, offer: Callable[[dict[str, ServedPolicy]], Offer]) -> None:
        self._connect, self._offer = connect, offer
        self._describer = connect()
        self._player: tuple[Choice, AsyncPolicyClient] | None = None

    async def offer(self) -> Offer:
        return self._offer(await self._describer.describe())

    async def check_revision(self, revision: str) -> None:
        offer = await self.offer()
        earlier = [choice.revision for choice in offer.earlier]
        newest = [str(offer.newest.steps)] if offer.newest.policy in (KEPT, _CHECKPOINTED) else []
        current = [policy.revision for policy in (await self._describer.describe()).values()]
        if revision not in earlier + newest + current:
            raise NotFound(
                f"there is no revision {revision!r}; the earlier ones are {', '.join(earlier[-20:]) or 'none'}"
            )

    async def client(self, choice: Choice) -> AsyncPolicyClient:
        choice = choice._replace(steps=None)
        if not self._player or self._player[0] != choice:
            last, self._player = self._player, (choice, self._connect(policy=choice.policy, revision=choice.revision))
            if last:
                await last[1].close()
        return self._player[1]

    async def spec(self, choice: Choice) -> PolicySpec:
        return await (await self.client(choice)).spec()

    async def aclose(self) -> None:
        await self._describer.close()
        if self._player:
            await self._player[1].close()


@contextlib.asynccontextmanager
async def open_policies(subject: Subject) -> AsyncIterator[Policies]:
    """A path gets a server of its own."""
    source, security = subject.source, subject.security
    offer = _offer_of_run if subject.run else functools.partial(_offer_of_server, name=subject.which.name)
    async with contextlib.AsyncExitStack() as stack:
        connect: Connect
        if isinstance(source, str):
            connect = functools.partial(AsyncPolicyClient.secured, source, security, timeout=_PATIENCE_SECONDS)
        else:
            address, token = await (_serve_run if subject.run else _serve)(source, stack)
            connect = functools.partial(AsyncPolicyClient, address, token=token, timeout=_LOADING_SECONDS)
        yield await stack.enter_async_context(contextlib.aclosing(Policies(connect, offer)))


async def _serve_run(run: Path, stack: contextlib.AsyncExitStack) -> tuple[str, str]:
    """Through a folder in which one server finds both the run's newest policy and those that it has kept."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="playfield-watch-")))
    checkpointed = folder / f"{_CHECKPOINTED}.onnx"
    checkpointed.symlink_to(run.absolute() / POLICY)
    (folder / KEPT).symlink_to(run.absolute() / KEPT)
    try:
        return await _serve(folder, stack)
    except PlayfieldError as error:
        raise PlayfieldError(str(error).replace(str(checkpointed), str(run / POLICY))) from None


async def _serve(path: Path, stack: contextlib.AsyncExitStack) -> tuple[str, str]:
    return await stack.enter_async_context(private_server(path, poll_seconds=1.0, threads=1))
