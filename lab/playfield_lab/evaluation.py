"""Evaluating a policy. A file is served on loopback, so that every evaluation goes through the policy service."""

import asyncio
import contextlib
import dataclasses
import math
import secrets
import statistics
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import uvloop

from playfield.client.asynchronous import AsyncPolicyClient
from playfield.errors import InvalidArgument, NotFound
from playfield.rpc.security import ClientSecurity
from playfield.signature import noise
from playfield.spec import GameSpec, PolicySpec
from playfield_env_client.evaluation import Game, PolicyChanged, evaluation_game, play_games
from playfield_env_client.scores import HUMAN_MAX_FRAMES, human_normalized, mean_interval
from playfield_env_client.settings import EvalSettings
from playfield_lab.launch.parcel import FUNCTION_PREFIX, MakeEnv, registered
from playfield_lab.private_server import private_server
from playfield_lab.settings import WhichPolicy
from playfield_lab.trust import import_if_trusted

T = TypeVar("T")


@dataclass(frozen=True)
class Evaluation:
    """Whole games of one policy."""

    policy: PolicySpec
    game: GameSpec
    """As it was played."""
    games: list[Game] = dataclasses.field(repr=False)
    settings: EvalSettings

    def __repr__(self) -> str:
        return f"Evaluation(game={self.game.name!r}, mean={self.mean:.6g}, scores={self.scores})"

    @property
    def scores(self) -> list[float]:
        return [played.score for played in self.games]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores)

    @property
    def interval(self) -> tuple[float, float] | None:
        """Of the mean, at 95%. None for a single game."""
        return mean_interval(self.scores)

    @property
    def human_normalized(self) -> float | None:
        """None outside the usual 57 games, and if a game ended otherwise than it would have under the human's cap."""
        cut_short = self.game.max_frames < HUMAN_MAX_FRAMES and any(played.capped for played in self.games)
        longest = max(len(played.actions) - 1 for played in self.games) * self.game.action_repeat
        comparable = self.game.is_atari and not self.game.env_args and not cut_short and longest <= HUMAN_MAX_FRAMES
        return human_normalized(self.game.name, self.mean) if comparable else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "game": self.game.name,
            "games": len(self.games),
            "mean": self.mean,
            "interval": self.interval,
            "human_normalized": self.human_normalized,
            "scores": self.scores,
            "steps": [len(played.actions) for played in self.games],
            "capped": [played.capped for played in self.games],
            "greedy": self.settings.greedy,
            "seed": self.settings.seed,
            "env_args": self.game.env_args,
            "sticky": self.game.sticky,
            "max_frames": self.game.max_frames,
            "policy": self.policy.to_dict(),
        }


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """On a thread of its own, since the caller's may be running a loop already, as a notebook's is."""
    interrupted: Future[None] = Future()

    async def run() -> T:
        task = asyncio.create_task(work)
        asyncio.wrap_future(interrupted).add_done_callback(lambda _: task.cancel())
        return await task

    with ThreadPoolExecutor(1, "playfield") as thread:
        try:
            return thread.submit(uvloop.run, run()).result()
        except KeyboardInterrupt:
            interrupted.set_result(None)
            raise


@contextlib.asynccontextmanager
async def serving(path: Path, **options: Any) -> AsyncIterator[AsyncPolicyClient]:
    """A private server of the policy as it is now, even if a trainer is still writing newer ones there."""
    async with (
        private_server(path, poll_seconds=1e9) as (address, token),
        AsyncPolicyClient(address, token=token, **options) as client,
    ):
        yield client


@contextlib.asynccontextmanager
async def _pinned(address: str, which: WhichPolicy, security: ClientSecurity) -> AsyncIterator[AsyncPolicyClient]:
    """A client of the revision that is current now, whatever the server goes on to."""
    async with AsyncPolicyClient.secured(address, security, policy=which.name, revision=which.revision) as client:
        made_up = noise((await client.spec()).game, 1)
        first = await client.act(made_up.get("observations"), features=made_up.get("features"))
        # A canary may have answered.
        revision = which.revision or (await client.describe())[first.policy].revision
    try:
        async with AsyncPolicyClient.secured(address, security, policy=first.policy, revision=revision) as client:
            yield client
    except NotFound:
        raise PolicyChanged from None


def evaluate(
    source: Path | str,
    settings: EvalSettings,
    which: WhichPolicy,
    security: ClientSecurity,
    *,
    make_env: MakeEnv | None = None,
    video: Path | None = None,
    video_seconds: float = math.inf,
    before_video: Callable[[Evaluation], None] | None = None,
) -> Evaluation:
    """`source` is a path, or the addresses of policy servers. `make_env` stands in for the policy's own game."""
    if video:
        from playfield_env_client.video import check_video_path, write_video

        check_video_path(video)
    stand_in = f"{FUNCTION_PREFIX}evaluated_{secrets.token_hex(4)}"

    def playable(game: GameSpec) -> GameSpec:
        if make_env:
            return dataclasses.replace(game, name=stand_in)
        if game.name.startswith(FUNCTION_PREFIX):
            raise InvalidArgument(
                f"{game.name} was made by a Python function; pass it, as in playfield.evaluate(run, env=make)"
            )
        import_if_trusted(game)
        return game

    async def play() -> Evaluation:
        if isinstance(source, Path):
            connection = serving(source, policy=which.name, revision=which.revision)
        else:
            connection = _pinned(source, which, security)
        async with connection as client:
            spec = await client.spec()
            game = evaluation_game(spec.game, settings)
            return Evaluation(spec, game, await play_games(client, playable(game), settings), settings)

    with registered(stand_in, make_env) if make_env else contextlib.nullcontext():
        evaluation = wait_for(play())
        if before_video:
            before_video(evaluation)
        if video:
            write_video(video, playable(evaluation.game), evaluation.games[0], video_seconds)
    return evaluation
