"""`playfield games`."""

import json
from collections.abc import Mapping
from typing import Any

from playfield_env_client.games import atari_games
from playfield_env_client.scores import baselines


def games(values: Mapping[str, Any]) -> None:
    scores = {game: baselines().get(game, (None, None)) for game in atari_games()}
    if values.get("json"):
        print(json.dumps({game: {"random": random, "human": human} for game, (random, human) in scores.items()}))
        return
    print(f"{'game':20}{'random':>11}{'human':>11}")
    for game, pair in scores.items():
        print((f"{game:20}" + "".join(f"{score:>11,.1f}" for score in pair if score is not None)).rstrip())
    print("\nAny Gymnasium env with images and discrete actions also works, as module:EnvId.")
