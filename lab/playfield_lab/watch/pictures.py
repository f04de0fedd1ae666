"""Pictures for the page, as RGBA and on the wire."""

import math

import cv2
import numpy as np

from playfield.data.images import Pixels

_LONGEST_SIDE, _LONGEST_RUN = 640, 255
_MOST_TILES, _LONGEST_TILE_SIDE = 8, 128


def _within(picture: Pixels, side: int) -> Pixels:
    scale = side / max(picture.shape[:2])
    if scale >= 1:
        return picture
    size = math.ceil(picture.shape[1] * scale), math.ceil(picture.shape[0] * scale)
    return np.asarray(cv2.resize(picture, size, interpolation=cv2.INTER_AREA), np.uint8)


def _rgba(picture: Pixels) -> Pixels:
    is_colour = picture.ndim == 3 and picture.shape[2] == 3
    return np.asarray(cv2.cvtColor(picture, cv2.COLOR_RGB2RGBA if is_colour else cv2.COLOR_GRAY2RGBA), np.uint8)


def screen(picture: Pixels) -> Pixels:
    return _rgba(_within(picture, _LONGEST_SIDE))


def tiles(observation: Pixels, planes: int) -> list[Pixels]:
    """The newest frames of an observation. Of a game with planes, those of the newest frame."""
    frames = np.moveaxis(observation[-1], -1, 0)[:_MOST_TILES] if planes else observation[-_MOST_TILES:]
    return [_rgba(_within(np.ascontiguousarray(frame), _LONGEST_TILE_SIDE)) for frame in frames]


def pack(picture: Pixels) -> bytes:
    """As runs of one colour, which cost next to nothing to find and to draw: red, green, blue and the run's length."""
    pixels = picture.view(np.uint32).ravel()
    begins_run = np.concatenate([[True], pixels[1:] != pixels[:-1]])
    begins_run[::_LONGEST_RUN] = True
    starts = np.flatnonzero(begins_run)
    runs = pixels[starts].view(np.uint8).reshape(-1, 4)
    runs[:, 3] = np.diff(starts, append=len(pixels))
    return runs.tobytes()
