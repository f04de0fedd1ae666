"""`playfield eval`. A file is served on loopback, so that every evaluation goes through the policy service."""

import contextlib
import json
import logging
import secrets
import statistics
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any

import uvloop

from playfield.client.asynchronous import AsyncPolicyClient
from playfield.errors import InvalidArgument
from playfield.rpc.security import ClientSecurity, ServerSecurity, Service
from playfield.settings import build
from playfield.spec import GameSpec, PolicySpec
from playfield_cli.process import die_with_launcher, keep_freed_memory
from playfield_env_client.evaluation import Game, evaluation_game, play_games
from playfield_env_client.gym_games import import_module
from playfield_env_client.scores import human_normalized, mean_interval
from playfield_env_client.settings import EvalSettings
from playfield_policy_server.server import PolicyServer
from playfield_policy_server.settings import ServeSettings


@contextlib.asynccontextmanager
async def serving(path: Path, **options: Any) -> AsyncIterator[AsyncPolicyClient]:
    """A private server of the policy as it is now, even if a trainer is still writing newer ones there."""
    secret = secrets.token_urlsafe()

    class Private(ServerSecurity):
        def token(self, service: Service) -> str | None:
            return secret if service == "policy" else None

    logging.getLogger("playfield_policy_server").setLevel(logging.WARNING)
    server = PolicyServer(path, ServeSettings(listen="127.0.0.1:0", poll_seconds=1e9), Private(), ClientSecurity())
    async with server.running(), AsyncPolicyClient(str(server.address), token=secret, **options) as client:
        yield client


def evaluate(values: Mapping[str, Any]) -> None:
    if ("path" in values) == ("policy" in values):
        raise InvalidArgument("eval needs either a policy file or run directory, or --policy HOST:PORT")
    die_with_launcher()
    keep_freed_memory(32)
    settings, video = build(EvalSettings, values), values.get("video")
    if video:
        from playfield_env_client.video import check_video_path, write_video

        check_video_path(video)
    import_module(values.get("import_"))
    which = {"policy": values.get("name", ""), "revision": values.get("revision", "")}

    async def run() -> tuple[PolicySpec, GameSpec, list[Game]]:
        async with (
            serving(values["path"], **which)
            if "path" in values
            else AsyncPolicyClient.secured(values["policy"], build(ClientSecurity, values), **which)
        ) as client:
            spec = await client.spec()
            game = evaluation_game(spec.game, settings)
            if not values.get("json"):
                print(game, flush=True)
            return spec, game, await play_games(client, game, settings)

    spec, game, games = uvloop.run(run())
    report = _report(spec, game, games, settings)
    print(json.dumps(report) if values.get("json") else _text(report), flush=True)
    if video:
        write_video(video, game, games[0])
        if not values.get("json"):
            print(f"The first game is in {video}")


def _report(spec: PolicySpec, game: GameSpec, games: list[Game], settings: EvalSettings) -> dict[str, Any]:
    scores = [played.score for played in games]
    return {
        "game": game.name,
        "games": len(games),
        "mean": statistics.fmean(scores),
        "interval": mean_interval(scores),
        "human_normalized": human_normalized(game.name, statistics.fmean(scores)),
        "scores": scores,
        "steps": [len(played.actions) for played in games],
        "capped": [played.capped for played in games],
        "greedy": settings.greedy,
        "seed": settings.seed,
        "sticky": game.sticky,
        "max_frames": game.max_frames,
        "policy": spec.to_dict(),
    }


def _text(report: Mapping[str, Any]) -> str:
    marked = (f"{score:.10g}{'*' * capped}" for score, capped in zip(report["scores"], report["capped"], strict=True))
    lines = [f"scores: {' '.join(marked)}"]
    if capped := sum(report["capped"]):
        lines.append(f"* cut off at the frame cap: {capped} of {report['games']}")
    interval = " (95% interval {:,.2f} to {:,.2f})".format(*report["interval"]) if report["interval"] else ""
    lines.append(f"mean: {report['mean']:,.2f}{interval}, {'greedy' if report['greedy'] else 'sampled'} actions")
    if report["human_normalized"] is not None:
        lines.append(f"human-normalised: {report['human_normalized']:.0%}")
    return "\n".join(lines)
