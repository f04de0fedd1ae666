"""What a Gymnasium env's spaces mean: which are accepted, how their screens are read, and what the actions are."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from playfield.data.images import Pixels
from playfield.errors import InvalidArgument
from playfield.spec import LARGEST_SIDE, MOST_PLANES, SMALLEST_SIDE, GameSettings
from playfield_env_client.env_failures import EnvFailed

_PICTURES = {1: "grey", 3: "rgb", 4: "rgba"}
# Shrinking averages pixels and rounds, so a small thing is erased from screens with no more contrast than this.
_FAINT = 32


class Screens:
    """An env's observation space, and the check of each observation against it."""

    def __init__(self, env_id: str, space: gymnasium.Space[Any]) -> None:
        if not (isinstance(space, Box) and space.dtype in (np.uint8, np.bool_) and len(space.shape) in (2, 3)):
            came = f"Box of {space.dtype} {list(space.shape)}" if isinstance(space, Box) else type(space).__name__
            stacked = isinstance(space, Box) and len(space.shape) == 4
            hint = "; if it stacks frames, leave that to --stack" if stacked else ""
            raise InvalidArgument(
                f"{env_id} observes a {came}; expected uint8 or bool images, [height, width] or with channels{hint}"
            )
        self.shape: tuple[int, ...] = space.shape
        self.low, self.high = int(space.low.min()), int(space.high.max())
        self._env_id, self._dtype = env_id, space.dtype

    def checked(self, observation: Any) -> Pixels:
        """A copy, since an env may draw each screen into the same buffer."""
        if not hasattr(observation, "__array__"):
            raise self._unlike(f"a {type(observation).__name__}")
        screen = np.asarray(observation)
        if screen.dtype != self._dtype or screen.shape != self.shape:
            raise self._unlike(f"{screen.dtype} {list(screen.shape)}")
        if (self.low > 0 and screen.min() < self.low) or (self.high < 255 and screen.max() > self.high):
            raise self._unlike(f"values from {screen.min()} to {screen.max()}")
        return screen.astype(np.uint8, order="C")

    def _unlike(self, came: str) -> EnvFailed:
        declared = f"{self._dtype} {list(self.shape)} from {self.low} to {self.high}"
        return EnvFailed(f"{self._env_id} returned {came} as an observation, but its observation_space is {declared}")


def _is_plainly_a_picture(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 or (shape[2] in (1, 3) and shape[0] not in _PICTURES)


def screen_defaults(screens: Screens, sample: Callable[[], list[Pixels]]) -> dict[str, Any]:
    """The settings under which nothing that the env shows is lost. `sample` plays it for a few screens."""
    shape = screens.shape
    defaults: dict[str, Any] = {}
    if 0 < screens.high < 255:
        defaults["pixel_max"] = screens.high
    if len(shape) == 3 and (shape[0] == 3 or shape[2] in (3, 4)):
        defaults["color"] = True
    if not _is_plainly_a_picture(shape):
        defaults["channels"] = None

    height, width = shape[1:] if len(shape) == 3 and shape[0] < shape[2] else shape[:2]
    if height > GameSettings.frame_height or width > GameSettings.frame_width:
        contrast = int(np.ptp(sample())) * 255 / defaults.get("pixel_max", 255)
        if 0 < contrast < _FAINT:
            defaults["frame_height"] = min(max(height, SMALLEST_SIDE), LARGEST_SIDE)
            defaults["frame_width"] = min(max(width, SMALLEST_SIDE), LARGEST_SIDE)
    return defaults


def _choices(shape: tuple[int, ...]) -> str:
    first, _, last = shape
    choices = []
    if last in _PICTURES:
        choices.append(f"--channels picture if it is {'RGBA, to drop the alpha' if last == 4 else 'grey or RGB'}")
    if last <= MOST_PLANES:
        choices.append(f"--channels last if it is {last} planes of {shape[0]} x {shape[1]}")
    if first <= MOST_PLANES:
        choices.append(f"--channels first if it is {first} planes of {shape[1]} x {shape[2]}")
    return f"pass {', or '.join(choices)}" if choices else f"expected up to {MOST_PLANES} planes, first or last"


def screen_layout(env_id: str, shape: tuple[int, ...], channels: str | None) -> tuple[str, int]:
    """The layout, as `frames.convert` names it, and the number of channels, once they are on the last axis."""
    if len(shape) == 2:
        if channels != "picture":
            raise InvalidArgument(f"{env_id} observes {list(shape)}, which has no channels; leave out --channels")
        return "grey", 1
    count = shape[0] if channels == "first" else shape[2]
    if channels is None:
        raise InvalidArgument(f"{env_id} observes {list(shape)}, which is ambiguous: {_choices(shape)}")
    if count > MOST_PLANES or (channels == "picture" and count not in _PICTURES):
        raise InvalidArgument(
            f"{env_id} observes {list(shape)}, which --channels {channels} does not fit: {_choices(shape)}"
        )
    # One plane is kept whole as grey, and three as RGB.
    return _PICTURES[count] if channels == "picture" or count in (1, 3) else "planes", count


def kept_planes(env_id: str, shape: tuple[int, ...], settings: GameSettings) -> int:
    layout, count = screen_layout(env_id, shape, settings.channels)
    return count if layout == "planes" else 0


def discrete_actions(env_id: str, space: gymnasium.Space[Any]) -> range:
    if not isinstance(space, Discrete):
        raise InvalidArgument(f"{env_id} has a {type(space).__name__} action space; expected Discrete")
    return range(int(space.start), int(space.start + space.n))


def action_names(env: gymnasium.Env[Any, Any]) -> list[str]:
    """The env's own names, unless a wrapper has changed what the actions are. Then they are numbered."""
    count = len(discrete_actions("", env.action_space))
    while isinstance(env, gymnasium.Wrapper) and not hasattr(env, "get_action_meanings"):
        if isinstance(env, gymnasium.ActionWrapper) or env.action_space is not env.env.action_space:
            break
        env = env.env
    meanings = list(env.get_action_meanings()) if hasattr(env, "get_action_meanings") else []
    return [str(name) for name in (meanings if len(meanings) == count else range(count))]
