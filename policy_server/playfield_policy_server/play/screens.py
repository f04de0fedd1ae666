"""A harness's screens, checked and turned into frames."""

import struct

import cv2
import numpy as np

from playfield.data.frames import convert, make_frame
from playfield.data.images import Pixels, decompress
from playfield.errors import InvalidArgument
from playfield.spec import GameSpec
from playfield.v1 import policy_pb2 as pb

MAX_SIDE, MAX_PIXELS = 8192, 1 << 24

_PNG_START = b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR"
_LAYOUTS = {
    pb.PIXEL_FORMAT_GREY: ("grey", 1),
    pb.PIXEL_FORMAT_RGB: ("rgb", 3),
    pb.PIXEL_FORMAT_BGR: ("bgr", 3),
    pb.PIXEL_FORMAT_RGBA: ("rgba", 4),
    pb.PIXEL_FORMAT_BGRA: ("bgra", 4),
}

Screens = pb.PlayRequest | pb.EarlierScreens


def screen_size(screen: pb.Screen, what: str) -> tuple[int, int]:
    """Width and height, checked before anything is decoded."""
    width, height = screen.width, screen.height
    if screen.format == pb.PIXEL_FORMAT_PNG:
        header = screen.data[:24]
        if len(header) < 24 or not header.startswith(_PNG_START):
            raise InvalidArgument(
                f"{what}: expected a PNG file, got {len(screen.data)} bytes that do not begin like one"
            )
        width, height = struct.unpack(">II", header[16:])
    elif screen.format not in _LAYOUTS:
        raise InvalidArgument(f"{what}: expected a screen with its format set, got format {screen.format}")
    if not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE and width * height <= MAX_PIXELS):
        raise InvalidArgument(
            f"{what}: expected 1 to {MAX_SIDE} pixels a side and {MAX_PIXELS} in all, got {width} x {height}"
        )
    return width, height


def _decode(screen: pb.Screen, game: GameSpec, what: str) -> Pixels:
    width, height = screen_size(screen, what)
    pixels: Pixels
    if screen.format == pb.PIXEL_FORMAT_PNG:
        decoded = cv2.imdecode(np.frombuffer(screen.data, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
        if decoded is None:
            raise InvalidArgument(f"{what}: expected a PNG file, got one that is corrupt or cut short")
        layout, pixels = "bgr", np.asarray(decoded, np.uint8)
    else:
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
        pixels = np.ndarray((height, width, channels), np.uint8, data, strides=(stride, channels, 1))
    converted = convert(pixels, layout, game)
    return converted[::-1] if screen.bottom_up else converted


def frame_of(screens: Screens, game: GameSpec) -> Pixels:
    pooled = [_decode(screens.screen, game, "screen")]
    if screens.HasField("previous_screen"):
        pooled.append(_decode(screens.previous_screen, game, "previous_screen"))
        sizes = [f"{pixels.shape[1]} x {pixels.shape[0]}" for pixels in pooled]
        if sizes[0] != sizes[1]:
            raise InvalidArgument(
                f"previous_screen: expected {sizes[0]} like the screen that it is pooled with, got {sizes[1]}"
            )
    return make_frame([pixels.reshape(*pixels.shape[:2], *game.frame_shape[2:]) for pixels in pooled], game)
