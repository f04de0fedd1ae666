"""How a Gymnasium env's screens are read: where their channels are, and the settings that lose nothing."""

from collections.abc import Callable
from typing import Any

import numpy as np

from playfield.data.images import Pixels
from playfield.errors import InvalidArgument
from playfield.spec import LARGEST_SIDE, MOST_PLANES, SMALLEST_PICTURE, GameSettings
from playfield_env_client.gym_observations import Screens

_PICTURES = {1: "grey", 3: "rgb", 4: "rgba"}
# Shrinking averages pixels and rounds, so a small thing is erased from screens with no more contrast than this.
_FAINT = 32


def _channels(screens: Screens) -> str | None:
    """None if the shape leaves it open."""
    if len(screens.shape) == 2:
        return "picture"
    first, middle, last = screens.shape
    if first in _PICTURES and last in _PICTURES and middle not in (first, last):
        return None
    if last in (1, 3) and first not in _PICTURES:
        return "picture"
    if last == 4 and screens.dtype == np.uint8 and min(first, middle) >= SMALLEST_PICTURE:
        # RGBA, or a stack of four.
        return None
    if (first == middle) != (middle == last):
        # The sides of a square.
        return "last" if first == middle else "first"
    if first <= 4 < min(middle, last) or 2 * first <= min(middle, last):
        return "first"
    return "last" if last <= 4 < min(first, middle) or 2 * last <= min(first, middle) else None


def screen_defaults(screens: Screens, sample: Callable[[], list[Pixels]]) -> dict[str, Any]:
    """The settings under which nothing that the env shows is lost. `sample` plays it for a few screens."""
    shape, channels = screens.shape, _channels(screens)
    defaults: dict[str, Any] = {"channels": channels}
    if 0 < screens.high < 255:
        defaults["pixel_max"] = screens.high
    if len(shape) == 3 and (shape[0] == 3 or shape[2] in (3, 4)):
        defaults["color"] = True

    likely_first = channels == "first" or (channels is None and shape[0] < shape[2])
    sides = shape[1:] if likely_first else shape[:2]
    largest = GameSettings.frame_height
    if max(sides) > largest and 0 < int(np.ptp(sample())) * 255 / defaults.get("pixel_max", 255) < _FAINT:
        largest = LARGEST_SIDE
    # Nothing is gained by stretching, except that a long strip then suits a picture's network.
    shortest = SMALLEST_PICTURE if max(sides) > GameSettings.frame_height else 1
    defaults["frame_height"], defaults["frame_width"] = (min(max(side, shortest), largest) for side in sides)
    if min(defaults["frame_height"], defaults["frame_width"]) < SMALLEST_PICTURE:
        # A grid has no flicker and no slow motion to see through. Two show which way things move.
        defaults["stack"] = 2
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
