"""Arrays of uint8 images on the wire."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import lz4.block
import numpy as np
from numpy.typing import ArrayLike, NDArray

from playfield.errors import InvalidArgument
from playfield.v1 import spec_pb2

Pixels = NDArray[np.uint8]

MAX_MESSAGE_BYTES = 256 << 20
"""Bounds any gRPC message, and also what its images may expand to. A server's budget may allow less."""


@dataclass(frozen=True)
class PlainImages:
    """Images that came in some other message, and need not be copied into ours."""

    count: int
    shape: Sequence[int]
    data: bytes
    compression: int = spec_pb2.COMPRESSION_UNSPECIFIED


AnyImages = spec_pb2.Images | PlainImages


def encode_images(images: Pixels) -> spec_pb2.Images:
    data = lz4.block.compress(np.ascontiguousarray(images), store_size=False)
    return spec_pb2.Images(count=len(images), shape=images.shape[1:], data=data, compression=spec_pb2.COMPRESSION_LZ4)


def decompress(data: bytes, compression: int, most: int, what: str) -> bytes:
    """Never expands to more than `most` bytes."""
    if most > MAX_MESSAGE_BYTES:
        raise InvalidArgument(f"{what}: expected at most {MAX_MESSAGE_BYTES} bytes, got a size that needs {most}")
    if compression == spec_pb2.COMPRESSION_UNSPECIFIED:
        return data
    if compression != spec_pb2.COMPRESSION_LZ4:
        raise InvalidArgument(f"{what}: expected no compression or LZ4, got compression {compression}")
    try:
        expanded: bytes = lz4.block.decompress(data, uncompressed_size=most)
    except lz4.block.LZ4BlockError:
        raise InvalidArgument(
            f"{what}: expected {most} bytes, got an LZ4 block that is corrupt or expands past that"
        ) from None
    return expanded


def decode_images(message: AnyImages, shape: tuple[int, ...], what: str) -> Pixels:
    """Returns a read-only `[count, *shape]` array. `what` names the field in error messages."""
    if message.shape and tuple(message.shape[: len(shape) + 1]) != shape:
        came = [message.count, *message.shape[:8]]
        raise InvalidArgument(f"{what}: expected shape [N, {', '.join(map(str, shape))}], got {came}")
    size = message.count * math.prod(shape)
    data = decompress(message.data, message.compression, size, what)
    if len(data) != size:
        raise InvalidArgument(
            f"{what}: expected {size} bytes ({message.count} of shape {list(shape)}), got {len(data)}"
        )
    return np.frombuffer(data, np.uint8).reshape(message.count, *shape)


def as_pixels(array: ArrayLike, what: str) -> Pixels:
    pixels = np.asarray(array)
    if pixels.dtype != np.uint8 or not pixels.ndim:
        hint = "; a vector goes in features=" if pixels.ndim in (1, 2) and pixels.dtype.kind == "f" else ""
        raise InvalidArgument(
            f"{what}: expected an array of unscaled uint8 pixels, got {pixels.dtype} {list(pixels.shape)}{hint}"
        )
    return pixels
