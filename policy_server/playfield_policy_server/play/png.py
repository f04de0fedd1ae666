"""PNG files whose decoding costs no more than their size in pixels says."""

import struct
import zlib
from collections.abc import Iterator

import cv2
import numpy as np

from playfield.data.images import Pixels
from playfield.errors import InvalidArgument

# Encoders write a few chunks, and then one for each 8 KiB or more.
_FREE_CHUNKS, _BYTES_A_CHUNK = 1024, 256

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_START = _SIGNATURE + b"\x00\x00\x00\rIHDR"
_HEADER = struct.Struct(">16xIIBB")
_CHUNK_HEAD = struct.Struct(">I4s")
_CHECKSUM_BYTES = 4
_SAMPLES_BY_COLOUR_TYPE = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
# Text, colour profiles and animation can each expand without bound, and none changes the picture as we read it.
_NEEDED = (b"IHDR", b"PLTE", b"IDAT", b"IEND")
_STEP_BYTES = 1 << 20
# An Atari screen is so short that it cannot expand to much, and is spared the check.
_DEFLATES_BEST_RATIO, _HARMLESS_EXCESS, _HARMLESS_BYTES = 1032, 32, 4 << 20


def measure(data: bytes, what: str) -> tuple[int, int, int]:
    """Width, height, and the most bytes that its rows can take once inflated."""
    if len(data) < _HEADER.size or not data.startswith(_START):
        raise InvalidArgument(f"{what}: expected a PNG file, got {len(data)} bytes that do not begin like one")
    width, height, depth, colour_type = _HEADER.unpack_from(data)
    pixel_bytes = _SAMPLES_BY_COLOUR_TYPE.get(colour_type, 4) * (2 if depth > 8 else 1)
    # Each row has a filter byte, and an interlaced picture has nearly twice the rows.
    return width, height, height * (width * pixel_bytes + 4) + 16


def _chunks(data: bytes, what: str) -> Iterator[tuple[bytes, memoryview]]:
    at, most = len(_SIGNATURE), _FREE_CHUNKS + len(data) // _BYTES_A_CHUNK
    for _ in range(most):
        length, kind = _CHUNK_HEAD.unpack_from(data, at)
        end = at + _CHUNK_HEAD.size + length + _CHECKSUM_BYTES
        # OpenCV allocates what a chunk claims before it reads it.
        if end > len(data):
            raise EOFError
        yield kind, memoryview(data)[at:end]
        if kind == b"IEND":
            return
        at = end
    raise InvalidArgument(f"{what}: expected a PNG file of at most {most} chunks, got more")


def _check_rows(compressed: bytes, most: int, what: str) -> None:
    """libpng would inflate all that there is, however small the picture."""
    if len(compressed) * _DEFLATES_BEST_RATIO <= min(_HARMLESS_EXCESS * most, _HARMLESS_BYTES):
        return
    inflater, size = zlib.decompressobj(), 0
    for start in range(0, len(compressed), _STEP_BYTES):
        pending = compressed[start : start + _STEP_BYTES]
        while pending and not inflater.eof:
            size += len(inflater.decompress(pending, _STEP_BYTES))
            if size > most:
                raise InvalidArgument(f"{what}: expected a PNG file, got one that expands past its own size")
            pending = inflater.unconsumed_tail


def decode(data: bytes, what: str) -> Pixels:
    """As BGR."""
    corrupt = f"{what}: expected a PNG file, got one that is corrupt or cut short"
    try:
        chunks = [(kind, chunk) for kind, chunk in _chunks(data, what) if kind in _NEEDED]
        rows = (chunk[_CHUNK_HEAD.size : -_CHECKSUM_BYTES] for kind, chunk in chunks if kind == b"IDAT")
        _check_rows(b"".join(rows), measure(data, what)[2], what)
        plain = b"".join([_SIGNATURE, *(chunk for _, chunk in chunks)])
        decoded = cv2.imdecode(np.frombuffer(plain, np.uint8), cv2.IMREAD_COLOR)
    except (EOFError, struct.error, zlib.error, cv2.error):
        raise InvalidArgument(corrupt) from None
    if decoded is None:
        raise InvalidArgument(corrupt)
    return np.asarray(decoded, np.uint8)
