"""Random shifts of a picture (Kostrikov et al. 2020), so that replayed steps are not simply learned by heart."""

import dataclasses

import numpy as np

from playfield_trainer.models.inputs import Observed

# The first convolution's stride. What it computes then only moves, and it has no more to learn than before.
_PIXELS = 4
_PARTS = 8


def shifted(x: Observed, share: float, rng: np.random.Generator) -> Observed:
    """About `share` of the rows move by -4, 0 or 4 pixels each way. What leaves at one edge comes in at the other."""
    if x.image is None or not share:
        return x
    # In memory order, a part moves by two block copies. `Tensor.roll` copies it all once for each axis.
    pictures = x.image.permute(0, 2, 3, 1)
    _, height, width, channels = pictures.shape
    size, moved = height * width * channels, pictures.new_empty(pictures.shape)
    for old, new in zip(pictures.flatten(1).tensor_split(_PARTS), moved.flatten(1).tensor_split(_PARTS), strict=True):
        down, right = (1 if x.begun else _PIXELS) * rng.integers(-1, 2, size=2) * (rng.random() < share)
        offset = (down * width + right) * channels % size
        new[:, offset:], new[:, :offset] = old[:, : size - offset], old[:, size - offset :]
    return dataclasses.replace(x, image=moved.permute(0, 3, 1, 2))
