"""A harness's screens, checked and turned into frames."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from playfield.data.frames import convert, make_frame
from playfield.data.images import MAX_MESSAGE_BYTES, Pixels, decompress
from playfield.errors import InvalidArgument
from playfield.spec import GameSpec
from playfield.v1 import policy_pb2 as pb
from playfield_policy_server.play import png

MAX_SIDE, MAX_PIXELS = 8192, 1 << 24

# Inflating a byte takes about as long as converting this many.
_PNG_WORK = 4
_LAYOUTS = {
    pb.PIXEL_FORMAT_GREY: ("grey", 1),
    pb.PIXEL_FORMAT_RGB: ("rgb", 3),
    pb.PIXEL_FORMAT_BGR: ("bgr", 3),
    pb.PIXEL_FORMAT_RGBA: ("rgba", 4),
    pb.PIXEL_FORMAT_BGRA: ("bgra", 4),
}

Screens = pb.PlayRequest | pb.EarlierScreens


class _Size(NamedTuple):
    width: int
    height: int
    decoded: int
    work: int
    """The bytes that decoding it goes through."""


def _size(screen: pb.Screen, what: str) -> _Size:
    """Checked before anything is decoded."""
    width, height = screen.width, screen.height
    if screen.format == pb.PIXEL_FORMAT_PNG:
        data = screen.data
        width, height, inflated = png.measure(data, what)
        decoded = 3 * width * height
        work = max(decoded, inflated) + _PNG_WORK * len(data)
    elif screen.format in _LAYOUTS:
        decoded = work = height * max(screen.stride, width * _LAYOUTS[screen.format][1])
    else:
        raise InvalidArgument(f"{what}: expected a screen with its format set, got format {screen.format}")
    if not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE and width * height <= MAX_PIXELS):
        raise InvalidArgument(
            f"{what}: expected 1 to {MAX_SIDE} pixels a side and {MAX_PIXELS} in all, got {width} x {height}"
        )
    return _Size(width, height, decoded, work)


class Cost(NamedTuple):
    work: int
    memory: int
    """Steps are decoded one after another, so this is the largest one's."""


def cost_of(steps: Sequence[Screens]) -> Cost:
    work = memory = decoded = 0
    for screens in steps:
        sizes = [_size(screens.screen, "screen")]
        if screens.HasField("previous_screen"):
            sizes.append(_size(screens.previous_screen, "previous_screen"))
        step_bytes = sum(size.decoded for size in sizes)
        work += sum(size.work for size in sizes)
        memory = max(memory, step_bytes)
        decoded += step_bytes
    if decoded > MAX_MESSAGE_BYTES:
        raise InvalidArgument(
            f"expected screens of at most {MAX_MESSAGE_BYTES} bytes in all once decoded, got {decoded}"
        )
    return Cost(work, memory)


def _raw_pixels(screen: pb.Screen, what: str) -> Pixels:
    width, height = screen.width, screen.height
    layout, channels = _LAYOUTS[screen.format]
    row = width * channels
    stride = screen.stride or row
    if stride < row:
        raise InvalidArgument(
            f"{what}: expected a stride of at least {row} bytes ({width} {layout} pixels), got {stride}"
        )
    data = decompress(screen.data, screen.compression, stride * height, what)
    if len(data) not in (stride * height, stride * (height - 1) + row):
        raise InvalidArgument(
            f"{what}: expected {stride * height} bytes ({width} x {height} {layout}), got {len(data)}"
        )
    return np.ndarray((height, width, channels), np.uint8, data, strides=(stride, channels, 1))


def _decode(screen: pb.Screen, game: GameSpec, what: str) -> Pixels:
    if screen.format == pb.PIXEL_FORMAT_PNG:
        converted = convert(png.decode(screen.data, what), "bgr", game)
    else:
        converted = convert(_raw_pixels(screen, what), _LAYOUTS[screen.format][0], game)
    return converted[::-1] if screen.bottom_up else converted


def frame_of(screens: Screens, game: GameSpec) -> Pixels:
    """Of screens that `cost_of` has passed."""
    pooled = [_decode(screens.screen, game, "screen")]
    if screens.HasField("previous_screen"):
        pooled.append(_decode(screens.previous_screen, game, "previous_screen"))
        sizes = [f"{pixels.shape[1]} x {pixels.shape[0]}" for pixels in pooled]
        if sizes[0] != sizes[1]:
            raise InvalidArgument(
                f"previous_screen: expected {sizes[0]} like the screen that it is pooled with, got {sizes[1]}"
            )
    return make_frame([pixels.reshape(*pixels.shape[:2], *game.frame_shape[2:]) for pixels in pooled], game)
