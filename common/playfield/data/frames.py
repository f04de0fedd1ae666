"""Screens to observations, byte for byte as ale-py's AtariVectorEnv does it."""

from collections.abc import Sequence

import cv2
import numpy as np

from playfield.data.images import Pixels
from playfield.errors import InvalidArgument
from playfield.spec import GameSpec

# Screens are too small to gain from OpenCV's thread pool.
cv2.setNumThreads(0)

_TO_GREY = {
    "rgb": cv2.COLOR_RGB2GRAY,
    "bgr": cv2.COLOR_BGR2GRAY,
    "rgba": cv2.COLOR_RGBA2GRAY,
    "bgra": cv2.COLOR_BGRA2GRAY,
}
_TO_RGB = {"grey": cv2.COLOR_GRAY2RGB, "bgr": cv2.COLOR_BGR2RGB, "rgba": cv2.COLOR_RGBA2RGB, "bgra": cv2.COLOR_BGRA2RGB}

# The one colour of ALE's palettes that OpenCV rounds up and ALE down.
_PAL_HEIGHT, _PAL_PURPLE, _PAL_PURPLE_GREY = 250, (168, 72, 158), 110


def convert(screen: Pixels, layout: str, game: GameSpec) -> Pixels:
    """Turns a screen of the given layout (grey, rgb, bgr, rgba, bgra or planes) into what the game is seen as."""
    if game.pixel_max != 255:
        screen = np.asarray(cv2.convertScaleAbs(screen, alpha=255 / game.pixel_max), np.uint8)
    if game.planes:
        return _as_planes(screen, layout, game.planes)
    code = (_TO_RGB if game.color else _TO_GREY).get(layout)
    if code is None:
        return screen
    converted = np.asarray(cv2.cvtColor(screen, code), np.uint8)
    if game.is_atari and not game.color:
        _match_ales_grey(converted, screen, layout, game)
    return converted


def _match_ales_grey(grey: Pixels, screen: Pixels, layout: str, game: GameSpec) -> None:
    """ALE takes its greys from a table, and OpenCV computes the same ones, with two exceptions."""
    if game.name == "air_raid":
        raise InvalidArgument(
            "air_raid draws in colours that look alike in RGB but not in the grey that its policy was trained on; "
            "send ALE's own grey screen (getScreenGrayscale, or obs_type='grayscale') as PIXEL_FORMAT_GREY"
        )
    if len(screen) == _PAL_HEIGHT:
        rgb = screen[..., 2::-1] if layout.startswith("bgr") else screen[..., :3]
        suspects = grey == _PAL_PURPLE_GREY + 1
        grey[suspects] -= (rgb[suspects] == _PAL_PURPLE).all(axis=1)


def _as_planes(screen: Pixels, layout: str, planes: int) -> Pixels:
    if layout == "planes" or (layout, planes) == ("rgba", 4):
        return screen
    raise InvalidArgument(f"this policy sees {planes} planes, which a {layout} screen does not hold; call Act instead")


def make_frame(screens: Sequence[Pixels], game: GameSpec) -> Pixels:
    """Pools the last one or two converted screens of a step, then resizes. Any other order gives other bytes.

    The newest screen comes first.
    """
    pooled = np.maximum(screens[0], screens[1]) if game.max_pool and len(screens) > 1 else screens[0]
    if pooled.shape == game.frame_shape:
        return pooled
    if game.planes:
        # OpenCV shrinks no more than four channels at once.
        return np.dstack([_resize(pooled[..., first : first + 4], game) for first in range(0, game.planes, 4)])
    return _resize(pooled, game)


def _resize(screen: Pixels, game: GameSpec) -> Pixels:
    height, width = screen.shape[:2]
    shrunk = min(width, game.frame_width), min(height, game.frame_height)
    wanted = game.frame_width, game.frame_height
    # Asked to shrink one side and stretch the other, OpenCV skips pixels. ale-py lets it, so a ROM's frames must too.
    if shrunk not in (wanted, (width, height)) and not game.is_atari:
        screen = np.asarray(cv2.resize(screen, shrunk, interpolation=cv2.INTER_AREA), np.uint8)
    return np.asarray(cv2.resize(screen, wanted, interpolation=cv2.INTER_AREA), np.uint8)


def push_frame(observation: Pixels | None, frame: Pixels, game: GameSpec) -> Pixels:
    """The observation after `observation`, which is None at the start of a game."""
    older = np.zeros((game.stack - 1, *frame.shape), np.uint8) if observation is None else observation[1:]
    return np.concatenate([older, frame[None]])
