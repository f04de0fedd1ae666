"""Rollouts: built step by step where the game is played, checked and unpacked at the trainer."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from playfield.data.images import Pixels, decode_images, encode_images
from playfield.data.state import NO_STATE, Flags, Floats, State, checked_state, stack_states
from playfield.errors import InvalidArgument
from playfield.spec import GameSpec
from playfield.v1 import trainer_pb2

PROTOCOL = 1
"""The number that `JoinRequest.protocol` must carry."""

_MOST_INFO, _LONGEST_INFO_NAME, _LARGEST_INFO = 32, 100, 1e30


class Step(NamedTuple):
    update: int
    action: int
    """Its number, if the game has branches."""
    log_prob: float
    value: float
    reward: float
    life_lost: bool
    terminated: bool
    truncated: bool


class Ending(NamedTuple):
    """A whole game."""

    score: float
    steps: int
    """0 if the client did not say."""
    info: Mapping[str, float]


def _loggable(info: Mapping[str, float]) -> dict[str, float]:
    entries = ((name, value) for name, value in info.items() if abs(value) < _LARGEST_INFO and name.isprintable())
    return {name[:_LONGEST_INFO_NAME]: value for name, value in itertools.islice(entries, _MOST_INFO)}


# In the order of Step's fields.
COLUMNS = {
    "updates": np.uint64,
    "actions": np.int64,
    "log_probs": np.float32,
    "values": np.float32,
    "rewards": np.float32,
    "life_lost": np.bool_,
    "terminated": np.bool_,
    "truncated": np.bool_,
}


class RolloutBuilder:
    """Cuts one emulator's play into rollouts, and keeps its whole-game score across them."""

    def __init__(self, observation: Pixels, state: State = NO_STATE) -> None:
        self._score, self._game_steps = 0.0, 0
        self._begin(observation, state)

    def __len__(self) -> int:
        return len(self._steps)

    def _begin(self, observation: Pixels, state: State) -> None:
        self._observation, self._states = observation, [state]
        self._frames = list(observation.copy())
        self._steps: list[Step] = []
        self._scores: list[float] = []
        self._facts: list[trainer_pb2.GameFacts] = []

    def add(
        self,
        step: Step,
        frame: Pixels,
        observation: Pixels,
        info: Mapping[str, float] | None = None,
        *,
        final_state: State = NO_STATE,
        state: State = NO_STATE,
    ) -> None:
        """The action led to `frame` and `final_state`. `observation` and `state` are the next to act on, in a new game
        if this one ended."""
        self._steps.append(step)
        self._score += step.reward
        self._game_steps += 1
        if step.truncated:
            self._frames.append(frame.copy())
            self._states.append(final_state)
        if step.terminated or step.truncated:
            self._scores.append(self._score)
            self._facts.append(trainer_pb2.GameFacts(steps=self._game_steps, info=_loggable(info or {})))
            self._score, self._game_steps = 0.0, 0
        self._frames.append(observation[-1].copy())
        self._states.append(state)
        self._observation = observation

    def finish(self) -> trainer_pb2.Rollout:
        """Returns the steps added so far, and starts the next rollout where this one ends."""
        columns: dict[str, Any] = dict(zip(COLUMNS, zip(*self._steps, strict=True), strict=True))
        frames = encode_images(np.array(self._frames))
        message = trainer_pb2.Rollout(frames=frames, scores=self._scores, facts=self._facts, **columns)
        features, legal = stack_states(self._states)
        if features is not None:
            message.features = features.astype("<f4").tobytes()
        if legal is not None:
            message.legal = legal.tobytes()
        self.drop_steps()
        return message

    def drop_steps(self) -> None:
        self._begin(self._observation, self._states[-1])


def _frame_states(message: trainer_pb2.Rollout, game: GameSpec) -> State:
    """A row for every frame. Any game but a ROM may have a mask in its next rollout, so it has one in all."""
    if game.is_atari:
        if message.legal or message.features:
            raise InvalidArgument("legal: expected no mask and no features, since a ROM has none")
        return NO_STATE
    rows = message.frames.count - game.stack + 1
    features = np.frombuffer(message.features, "<f4", len(message.features) // 4)
    state = checked_state(features, np.frombuffer(message.legal, np.uint8), rows, game)
    if state.legal is None:
        state = state._replace(legal=np.ones((rows, len(game.actions)), np.bool_))
    return state.rows(np.maximum(np.arange(1 - game.stack, rows), 0))


@dataclass(frozen=True)
class Rollout:
    """See trainer.proto for the meaning of each field and the order of the frames."""

    frames: Pixels
    actions: NDArray[np.int64]
    log_probs: NDArray[np.float32]
    values: NDArray[np.float32]
    updates: NDArray[np.uint64]
    rewards: NDArray[np.float32]
    life_lost: NDArray[np.bool_]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    endings: list[Ending]
    features: Floats | None = None
    legal: Flags | None = None
    """These two have a row for each of `frames`."""

    @classmethod
    def decode(cls, message: trainer_pb2.Rollout, game: GameSpec, steps: int) -> Self:
        columns: dict[str, Any] = {}
        for name, dtype in COLUMNS.items():
            values = getattr(message, name)
            if len(values) != steps:
                raise InvalidArgument(f"{name}: expected {steps} entries, got {len(values)}")
            columns[name] = np.array(values[:], np.uint64 if dtype is np.int64 else dtype).view(dtype)

        def require(name: str, values: NDArray[np.generic], good: NDArray[np.bool_], expected: str) -> None:
            if not good.all():
                raise InvalidArgument(f"{name}: expected {expected}, got {values[~good][0]} at index {good.argmin()}")

        actions, log_probs, rewards, terminated, truncated = (
            columns[name] for name in ("actions", "log_probs", "rewards", "terminated", "truncated")
        )
        scores = np.array(message.scores[:])
        combinations = math.prod(game.choices)
        require("actions", actions.view(np.uint64), actions.view(np.uint64) < combinations, f"0 to {combinations - 1}")
        # Below -80 the probability underflows float32 and importance weights overflow it.
        require("log_probs", log_probs, (log_probs <= 0) & (log_probs >= -80), "-80 to 0")
        require("rewards", rewards, np.isfinite(rewards), "finite numbers")
        require("values", columns["values"], np.isfinite(columns["values"]), "finite numbers")
        require("scores", scores, np.isfinite(scores), "finite numbers")
        require("truncated", truncated, ~(terminated & truncated), "False on a terminated step")
        cut_off = np.count_nonzero(truncated)
        ended = cut_off + np.count_nonzero(terminated)
        if len(scores) != ended:
            raise InvalidArgument(f"scores: expected {ended}, one for each game that ended, got {len(scores)}")
        if len(message.facts) not in (0, ended):
            raise InvalidArgument(f"facts: expected none or {ended}, got {len(message.facts)}")
        if message.frames.count != game.stack + steps + cut_off:
            raise InvalidArgument(
                f"frames: expected {game.stack + steps + cut_off} (a stack of {game.stack}, {steps} steps and "
                f"{cut_off} truncated games), got {message.frames.count}"
            )
        endings = [
            Ending(score, facts.steps, _loggable(facts.info))
            for score, facts in zip(scores.tolist(), message.facts or [trainer_pb2.GameFacts()] * ended, strict=True)
        ]
        frames = decode_images(message.frames, game.frame_shape, "frames")
        return cls(frames, endings=endings, **_frame_states(message, game)._asdict(), **columns)

    def stacks(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Positions in `frames`, each `[steps, stack]`: of the observations acted on, and of those that they led to.

        -1 stands for a frame of zeros. A truncated step leads to its game's final observation; a terminated step leads
        to the first observation of the next game.
        """
        steps = len(self.actions)
        stack = len(self.frames) - steps - np.count_nonzero(self.truncated)
        newest = stack - 1 + np.concatenate([[0], np.cumsum(1 + self.truncated)])
        new_game = np.concatenate([[False], self.terminated | self.truncated])
        game_start = np.maximum.accumulate(np.where(new_game, newest, 0))
        positions = newest[:, None] + np.arange(1 - stack, 1)
        positions[positions < game_start[:, None]] = -1
        final = np.column_stack([positions[:-1, 1:], newest[:-1] + 1])
        return positions[:-1], np.where(self.truncated[:, None], final, positions[1:])
