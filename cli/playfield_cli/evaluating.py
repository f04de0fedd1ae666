"""`playfield eval`."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from playfield.errors import InvalidArgument, printable
from playfield.rpc.security import ClientSecurity
from playfield.settings import build
from playfield.supervisor import tell_launcher
from playfield_cli.process import keep_freed_memory
from playfield_env_client.gym_envs import import_module
from playfield_env_client.scores import format_score
from playfield_env_client.settings import EvalSettings
from playfield_lab import evaluation
from playfield_lab.settings import WhichPolicy


def _lines(result: evaluation.Evaluation) -> Iterator[str]:
    yield "scores: " + " ".join(f"{game.score:.10g}{'*' if game.capped else ''}" for game in result.games)
    if capped := sum(game.capped for game in result.games):
        yield f"* cut off at the frame cap: {capped} of {len(result.games)}"
    mean = format_score(result.mean, 2)
    if result.interval:
        mean += " (95% interval {} to {})".format(*(format_score(end, 2) for end in result.interval))
    yield f"mean: {mean}, {'greedy' if result.settings.greedy else 'sampled'} actions"
    if result.human_normalized is not None:
        yield f"human-normalised: {result.human_normalized:.0%}"


def evaluate(values: Mapping[str, Any]) -> None:
    if ("path" in values) == ("policy" in values):
        raise InvalidArgument("eval needs either a policy file or run directory, or --policy HOST:PORT")
    keep_freed_memory(32)
    import_module(values.get("import_"))
    source, video = values.get("path") or values["policy"], values.get("video")
    settings = build(EvalSettings, values), build(WhichPolicy, values), build(ClientSecurity, values)

    def show(result: evaluation.Evaluation) -> None:
        tell_launcher(result=result.to_dict())
        print(
            *([json.dumps(result.to_dict())] if values.get("json") else [result.game, *_lines(result)]),
            sep="\n",
            flush=True,
        )

    evaluation.evaluate(source, *settings, video=video, before_video=show)
    if video and not values.get("json"):
        print(f"The first game is in {printable(video)}")
