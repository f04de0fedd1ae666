"""A Gymnasium env's observations, taken apart into a screen, features and a mask."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from playfield.data.images import Pixels
from playfield.data.state import LARGEST_FEATURE, Floats
from playfield.errors import InvalidArgument, printable
from playfield.spec import MOST_FEATURES
from playfield_env_client.env_failures import EnvFailed

_MASK_KEY = "action_mask"
_SHORTEST_SIDE = 5
# A table of floats up to this size is more likely measurements than a picture, and as features it is not rounded.
_LARGEST_TABLE = 400
_LARGEST_SIDE_IMAGE = 4096
_NUMERIC = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class _Part(NamedTuple):
    path: tuple[str | int, ...]
    space: Any

    @property
    def name(self) -> str:
        return printable(".".join(map(str, self.path))) or "the observation"

    def of(self, observation: Any) -> Any:
        for key in self.path:
            observation = observation[key]
        return observation


def _parts(space: spaces.Space[Any], path: tuple[str | int, ...] = ()) -> Iterator[_Part]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, inner in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from _parts(inner, (*path, key))
    else:
        yield _Part(path, space)


def _is_image(space: Any) -> bool:
    """Other numbers are features. An image is held as bytes, so it needs one range for all its values."""
    if not isinstance(space, spaces.Box | spaces.MultiBinary) or len(space.shape) not in (2, 3):
        return False
    if isinstance(space, spaces.Box) and space.dtype in (np.uint8, np.bool_):
        return True
    if sorted(space.shape)[-2] < _SHORTEST_SIDE:
        return False
    if isinstance(space, spaces.MultiBinary):
        return True
    if not (space.is_bounded() and space.low.min() == space.low.max() and space.high.min() == space.high.max()):
        return False
    span = float(space.high.max()) - float(space.low.min())
    if np.issubdtype(space.dtype, np.integer):
        return span <= 255
    return 0 < span < 1e6 and (len(space.shape) == 3 or math.prod(space.shape) > _LARGEST_TABLE)


class Screens:
    """An image space, and the check of each screen against it."""

    def __init__(self, env_id: str, space: Any) -> None:
        self.shape: tuple[int, ...] = space.shape
        self.dtype, self._env_id = space.dtype, env_id
        is_box = isinstance(space, spaces.Box)
        self._low, self._high = (float(space.low.min()), float(space.high.max())) if is_box else (0.0, 1.0)
        self._is_bytes, self._is_float = self.dtype in (np.uint8, np.bool_), np.issubdtype(self.dtype, np.floating)
        self.high = 255 if self._is_float else int(self._high if self._is_bytes else self._high - self._low)
        """The highest byte that a screen can hold."""

    def checked(self, observation: Any) -> Pixels:
        """A copy, since an env may draw each screen into the same buffer."""
        if not hasattr(observation, "__array__"):
            raise self._unlike(f"a {type(observation).__name__}")
        screen = np.asarray(observation)
        same_kind = screen.dtype == self.dtype or (screen.dtype.kind in "biuf" and self.dtype != np.uint8)
        if not same_kind or screen.shape != self.shape:
            raise self._unlike(f"{screen.dtype} {list(screen.shape)}")
        bounded_by_type = screen.dtype == np.bool_ or (self._is_bytes and (self._low, self._high) == (0, 255))
        slack = 1e-4 * (self._high - self._low)
        if not (bounded_by_type or self._low - slack <= screen.min() <= screen.max() <= self._high + slack):
            raise self._unlike(f"values from {screen.min()} to {screen.max()}")
        if self._is_float:
            screen = ((screen - self._low) * (255 / (self._high - self._low))).round()
        elif not self._is_bytes:
            screen = screen.astype(np.int64) - int(self._low)
        return screen.astype(np.uint8, order="C")

    def _unlike(self, came: str) -> EnvFailed:
        declared = f"{self.dtype} {list(self.shape)} from {self._low:g} to {self._high:g}"
        return EnvFailed(f"{self._env_id} returned {came} as an observation, but its observation_space is {declared}")


class Reader:
    """The largest image is the screen. All other numbers are the features, flattened as Gymnasium does it."""

    def __init__(self, env_id: str, space: spaces.Space[Any]) -> None:
        self._env_id, parts = env_id, list(_parts(space))
        self._mask = next((part for part in parts if part.path[-1:] == (_MASK_KEY,)), None)
        images = [part for part in parts if part is not self._mask and _is_image(part.space)]
        self._screen = max(images, key=lambda part: math.prod(part.space.shape), default=None)
        self.screens = Screens(env_id, self._screen.space) if self._screen else None
        self._numbers: list[_Part] = []
        self._left_out: list[_Part] = []
        for part in parts:
            if part is not self._mask and part is not self._screen:
                is_large_image = _is_image(part.space) and spaces.flatdim(part.space) > _LARGEST_SIDE_IMAGE
                is_used = isinstance(part.space, _NUMERIC) and not is_large_image
                (self._numbers if is_used else self._left_out).append(part)
        self.features = sum(spaces.flatdim(part.space) for part in self._numbers)
        self._check(space)

    def _check(self, space: spaces.Space[Any]) -> None:
        shapes = [part.space.shape for part in self._numbers if isinstance(part.space, spaces.Box)]
        if any(len(shape) > 3 and math.prod(shape) > _LARGEST_SIDE_IMAGE for shape in shapes):
            raise InvalidArgument(f"{self._env_id} observes four axes or more; leave stacking frames to --stack")
        if self.features > MOST_FEATURES:
            raise InvalidArgument(
                f"{self._env_id} observes {self.features:,} numbers, and the most is {MOST_FEATURES:,}; "
                "if they are an image, declare one finite low and high for it"
            )
        if not (self.screens or self.features):
            raise InvalidArgument(
                f"{self._env_id} observes a {type(space).__name__}; expected images, vectors or Discretes, "
                "alone or in a Dict or Tuple"
            )

    def describe(self) -> str:
        """Empty if the observation is all of one piece."""
        if not any(part.path for part in [*self._numbers, *([self._screen] if self._screen else [])]):
            return ""
        uses = {
            "the screen": [self._screen] if self._screen else [],
            "features": self._numbers,
            "the mask": [self._mask] if self._mask else [],
            "left out": self._left_out,
        }
        return "; ".join(f"{use}: {', '.join(part.name for part in parts)}" for use, parts in uses.items() if parts)

    def read(self, observation: Any) -> tuple[Pixels | None, Floats | None, Any]:
        """The screen, the features, and any mask as the env gave it."""
        try:
            screen = self._screen.of(observation) if self._screen else None
            numbers = [part.of(observation) for part in self._numbers]
            mask = self._mask.of(observation) if self._mask else None
        except (LookupError, TypeError) as error:
            raise EnvFailed(
                printable(f"{self._env_id} returned an observation that lacks a part of its observation_space: {error}")
            ) from None
        return self.screens.checked(screen) if self.screens else None, self._features(numbers), mask

    def _features(self, values: list[Any]) -> Floats | None:
        if not values:
            return None
        features: Floats = np.concatenate(list(map(self._flat, self._numbers, values)), dtype=np.float32)
        if not np.abs(features).max() <= LARGEST_FEATURE:
            raise EnvFailed(f"{self._env_id} observed {np.abs(features).max()}; expected finite numbers")
        return features

    def _flat(self, part: _Part, value: Any) -> NDArray[Any]:
        space, array = part.space, np.asarray(value)
        is_categorical = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        fits = array.dtype.kind in "biuf" and array.size == math.prod(space.shape)
        if not fits or (is_categorical and not space.contains(whole := array.astype(space.dtype).reshape(space.shape))):
            came = repr(value)[:60] if array.size < 10 else f"{array.dtype} {list(array.shape)}"
            raise EnvFailed(printable(f"{self._env_id} returned {came} as {part.name}, which is not in {space}"))
        return np.asarray(spaces.flatten(space, whole)) if is_categorical else array.ravel()
