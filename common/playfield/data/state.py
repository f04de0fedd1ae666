"""What a policy is told beside its screens, and how actions of several branches are numbered."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from playfield.data.images import Pixels, as_pixels
from playfield.errors import InvalidArgument
from playfield.spec import GameSpec

Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]
Indices = NDArray[np.int64]

LARGEST_FEATURE = 1e18
"""Its square still fits float32."""


class State(NamedTuple):
    """Of one observation, or with a row for each of several."""

    features: Floats | None = None
    legal: Flags | None = None
    """One for each action. None means all."""

    def rows(self, which: Any) -> "State":
        features, legal = self
        if features is None and legal is None:
            return self
        return State(None if features is None else features[which], None if legal is None else legal[which])


NO_STATE = State()


def stack_states(states: Sequence[State]) -> State:
    """A row for each. Only some of them need have a mask."""
    features = [state.features for state in states if state.features is not None]
    mask = next((state.legal for state in states if state.legal is not None), None)
    if mask is not None:
        every = np.ones_like(mask)
        mask = np.array([every if state.legal is None else state.legal for state in states])
    return State(np.array(features) if features else None, mask)


def join_states(states: Sequence[State], counts: Sequence[int]) -> State:
    """Of states that have `counts` rows already."""
    if len(states) == 1:
        return states[0]
    features = [state.features for state in states if state.features is not None]
    mask = next((state.legal for state in states if state.legal is not None), None)
    if mask is not None:
        every = np.ones((max(counts), mask.shape[1]), np.bool_)
        pairs = zip(states, counts, strict=True)
        mask = np.concatenate([every[:count] if state.legal is None else state.legal for state, count in pairs])
    return State(np.concatenate(features) if features else None, mask)


def as_rows(
    observations: ArrayLike | None, features: ArrayLike | None, legal: ArrayLike | None
) -> tuple[Pixels, State]:
    """The arguments of `act`, each with a row for each observation. With no screen, a row has no pixels."""
    try:
        state = State(
            None if features is None else np.asarray(features, np.float32),
            None if legal is None else np.asarray(legal, np.bool_),
        )
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"features and legal: expected arrays of numbers ({error})") from None
    if observations is not None:
        pixels = as_pixels(observations, "observations")
    elif state.features is not None and state.features.ndim:
        pixels = np.zeros((len(state.features), 0), np.uint8)
    else:
        raise InvalidArgument("expected observations, features or both")
    for name, rows in state._asdict().items():
        if rows is not None and (rows.ndim != 2 or len(rows) != len(pixels)):
            raise InvalidArgument(f"{name}: expected a row for each observation, [N, size], got {list(rows.shape)}")
    return pixels, state


def first_columns(choices: Sequence[int]) -> list[int]:
    """Where each branch begins among a game's actions."""
    return list(itertools.accumulate(choices[:-1], initial=0))


def place_values(choices: Sequence[int]) -> Indices:
    """An action's number has an index of each branch as its digits. These are what the digits are worth."""
    return np.cumprod([1, *choices[:-1]], dtype=np.int64)


def action_numbers(actions: Indices, game: GameSpec) -> Indices:
    """From `[N, branches]` to `[N]`. Without branches an action is its own number."""
    return actions @ place_values(game.branches) if game.branches else actions


def has_choice(legal: Flags, choices: Sequence[int]) -> bool:
    """Whether each branch, in every row, has a legal action."""
    return bool(np.logical_or.reduceat(legal, first_columns(choices), axis=-1).all())


def checked_state(features: Any, legal: Any, count: int, game: GameSpec) -> State:
    """From the flat values that a caller sent for `count` observations."""
    if not (game.features or len(features) or len(legal)):
        return NO_STATE
    if len(features) != count * game.features:
        expected = f"{game.features} for each of {count} observations" if count != 1 else game.features
        if not game.features:
            expected = "none, since the policy was trained without --features"
        raise InvalidArgument(f"features: expected {expected}, got {len(features)}")
    if len(legal) not in (0, count * len(game.actions)):
        raise InvalidArgument(
            f"legal: expected none or {count * len(game.actions)}, one for each action of each observation, "
            f"got {len(legal)}"
        )
    numbers = np.asarray(features[:], np.float32).reshape(count, -1) if game.features else None
    if numbers is not None and not (np.abs(numbers) <= LARGEST_FEATURE).all():
        raise InvalidArgument(f"features: expected finite numbers of up to {LARGEST_FEATURE:g}")
    mask = np.asarray(legal[:], np.bool_).reshape(count, -1) if len(legal) else None
    if mask is not None and not has_choice(mask, game.choices):
        raise InvalidArgument(f"legal: expected at least one legal action{' in each branch' if game.branches else ''}")
    return State(numbers, mask)
