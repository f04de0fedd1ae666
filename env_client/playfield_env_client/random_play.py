"""Games in which each action is drawn evenly from the legal ones."""

import contextlib
import itertools
import statistics
import time
from collections.abc import Iterator

import numpy as np

from playfield.data.images import Pixels
from playfield.data.state import State, first_columns, stack_states
from playfield.spec import GameSpec
from playfield_env_client.emulators import Emulators, Outcome

_MOST_GAMES, _SECONDS, _LONGEST_SECONDS = 100, 2.0, 10.0


def _steps(emulator: Emulators, game: GameSpec) -> Iterator[Outcome]:
    rng = np.random.default_rng(0)
    emulator.reset(0)
    while True:
        draws = rng.random(len(game.actions)) + (0 if emulator.state.legal is None else emulator.state.legal[0])
        indices = [part.argmax() for part in np.split(draws, first_columns(game.choices)[1:])]
        yield emulator.step(np.array([indices] if game.branches else indices))


def random_observations(game: GameSpec, count: int) -> tuple[Pixels, State]:
    with contextlib.closing(Emulators(game, 1)) as emulator:
        seen = [
            (emulator.observations[0], emulator.state.rows(0)) for _ in itertools.islice(_steps(emulator, game), 512)
        ]
    rows = np.resize(np.random.default_rng(0).permutation(len(seen)), count)
    return np.array([pixels for pixels, _ in seen])[rows], stack_states([state for _, state in seen]).rows(rows)


def random_score(game: GameSpec) -> float | None:
    """The mean of as many games as take a moment. None if not even one ends soon."""
    scores, score, began = list[float](), 0.0, time.monotonic()
    with contextlib.closing(Emulators(game, 1)) as emulator:
        for outcome in _steps(emulator, game):
            score, seconds = score + float(outcome.rewards[0]), time.monotonic() - began
            if ended := outcome.terminated[0] or outcome.truncated[0]:
                scores, score = [*scores, score], 0.0
            if len(scores) == _MOST_GAMES or seconds > (_SECONDS if ended else _LONGEST_SECONDS):
                break
    return statistics.fmean(scores) if scores else None
