"""A game under way: its score, its last seconds, and each moment of it as a message for the page."""

import bisect
import json
import math
import struct
import zlib
from collections import deque

from playfield.client.asynchronous import Decisions
from playfield.data.state import first_columns
from playfield.spec import GameSpec
from playfield_lab.watch import pictures
from playfield_lab.watch.game import open_game
from playfield_policy_server.inference.sampling import probabilities

_REMEMBERED_SECONDS, _FEWEST_REMEMBERED, _MOST_REMEMBERED = 10, 20, 600
_MOST_FEATURES = 256


def _short(number: float) -> float:
    return float(f"{number:.4g}") if math.isfinite(number) else 0.0


class Match:
    """Whatever touches the game runs on the game's own thread."""

    def __init__(self, spec: GameSpec) -> None:
        self.spec, self.game = spec, open_game(spec)
        self.steps_per_second = self.game.frames_per_second / spec.action_repeat
        wanted = round(_REMEMBERED_SECONDS * self.steps_per_second)
        self.remembered = min(max(wanted, _FEWEST_REMEMBERED), _MOST_REMEMBERED)
        self._values: deque[float] = deque(maxlen=self.remembered - 1)
        self._rewards: deque[float] = deque(maxlen=self.remembered - 1)
        self._games = self._steps = self._all_steps = 0
        self._score, self._last_score = 0.0, math.nan
        self._played: list[int] = []
        self._draw()

    def _draw(self) -> None:
        self._pictures = [
            pictures.screen(self.game.picture()),
            *(pictures.tiles(self.game.observation, self.spec.planes) if self.spec.screen else ()),
        ]

    def step(self, decision: Decisions, pressed: int | None) -> None:
        """`pressed` is one of the game's actions, which a person plays in its branch if it is legal."""
        indices, legal = decision.actions.ravel().tolist(), self.game.state.legal
        if pressed is not None and 0 <= pressed < len(self.spec.actions) and (legal is None or legal[pressed]):
            firsts = first_columns(self.spec.choices)
            branch = bisect.bisect(firsts, pressed) - 1
            indices[branch] = pressed - firsts[branch]
        outcome, value = self.game.step(indices if self.spec.branches else indices[0]), float(decision.values[0])
        self._values.append(_short(value))
        self._rewards.append(_short(outcome.reward))
        self._score += outcome.reward
        self._steps, self._all_steps, self._played = self._steps + 1, self._all_steps + 1, indices
        if outcome.ended:
            self._last_score = self._score
            self._count_game()
        self._draw()

    def restart(self) -> None:
        self.game.restart()
        self._values.clear()
        self._rewards.clear()
        self._count_game()
        self._draw()

    def _count_game(self) -> None:
        self._games, self._steps, self._score = self._games + 1, 0, 0.0

    def frame(self, decision: Decisions) -> bytes:
        """Deflated: the length of a JSON header, the header, and then each of its `pictures`, packed.

        `chosen` and `played` have an action for each branch, counted from that branch's first.
        """
        assert decision.logits is not None
        features, legal = self.game.state
        chances = probabilities(decision.logits[0], self.spec.branches, legal)
        header = {
            "pictures": [[picture.shape[1], picture.shape[0]] for picture in self._pictures],
            "features": [] if features is None else list(map(_short, features[:_MOST_FEATURES].tolist())),
            "game": self._games + 1,
            "step": self._steps,
            "all_steps": self._all_steps,
            "score": self._score,
            "last_score": None if math.isnan(self._last_score) else self._last_score,
            "probabilities": [_short(chance) for chance in chances.tolist()],
            "chosen": decision.actions.ravel().tolist(),
            "played": self._played,
            "values": [*self._values, _short(float(decision.values[0]))],
            "rewards": {index + 1: reward for index, reward in enumerate(self._rewards) if reward},
        }
        text = json.dumps(header, separators=(",", ":")).encode()
        parts = [struct.pack("<I", len(text)), text, *map(pictures.pack, self._pictures)]
        # Chromium hands a page its messages a kilobyte at a time, which costs more than inflating them.
        return zlib.compress(b"".join(parts), level=1)
