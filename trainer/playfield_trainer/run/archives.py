"""Named arrays as bytes: a NumPy archive, which carries a checksum for each array and needs no pickle."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]


def pack(arrays: Arrays) -> bytes:
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, **arrays)
    return archive.getvalue()


def unpack(data: bytes) -> dict[str, NDArray[Any]]:
    """zipfile and NumPy report damage with a dozen types of error."""
    return dict(np.load(io.BytesIO(data), allow_pickle=False))


def as_array(data: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(data, np.uint8)
