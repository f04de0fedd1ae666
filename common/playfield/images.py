"""Arrays of uint8 images on the wire."""

import math

import lz4.block
import numpy as np
from numpy.typing import NDArray

from playfield.errors import InvalidArgument
from playfield.v1 import spec_pb2

Pixels = NDArray[np.uint8]

MAX_MESSAGE_BYTES = 256 << 20
"""Bounds a gRPC message, and also what its images may expand to."""


def encode_images(images: Pixels) -> spec_pb2.Images:
    data = lz4.block.compress(np.ascontiguousarray(images), store_size=False)
    return spec_pb2.Images(count=len(images), shape=images.shape[1:], data=data, compression=spec_pb2.COMPRESSION_LZ4)


def decode_images(message: spec_pb2.Images, shape: tuple[int, ...], what: str) -> Pixels:
    """Returns a read-only `[count, *shape]` array. `what` names the field in error messages."""
    size = message.count * math.prod(shape)
    data = message.data

    def mismatch(came: str) -> InvalidArgument:
        return InvalidArgument(f"{what}: expected {size} bytes ({message.count} of shape {list(shape)}), got {came}")

    if message.shape and tuple(message.shape) != shape:
        came = [message.count, *message.shape[:8]]
        raise InvalidArgument(f"{what}: expected shape [N, {', '.join(map(str, shape))}], got {came}")
    if size > MAX_MESSAGE_BYTES:
        raise InvalidArgument(f"{what}: expected at most {MAX_MESSAGE_BYTES} bytes, got a count that needs {size}")
    if message.compression == spec_pb2.COMPRESSION_LZ4:
        try:
            data = lz4.block.decompress(data, uncompressed_size=size)
        except lz4.block.LZ4BlockError:
            raise mismatch("an LZ4 block that is corrupt or expands past that") from None
    elif message.compression != spec_pb2.COMPRESSION_UNSPECIFIED:
        raise InvalidArgument(f"{what}: expected no compression or LZ4, got compression {message.compression}")
    if len(data) != size:
        raise mismatch(str(len(data)))
    return np.frombuffer(data, np.uint8).reshape(message.count, *shape)
