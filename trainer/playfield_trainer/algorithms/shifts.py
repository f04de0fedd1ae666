"""Random shifts of a picture (Kostrikov et al. 2020), so that replayed steps are not simply learned by heart."""

import dataclasses

import numpy as np
import torch

from playfield_trainer.models.inputs import Observed

# The first convolution's stride. What it computes then only moves, and it has no more to learn than before.
_PIXELS = 4
_PARTS = 8


def shifted(x: Observed, share: float, rng: np.random.Generator) -> Observed:
    """About `share` of the rows move by -4, 0 or 4 pixels each way. A part moves as one, which is a quick copy."""
    if x.image is None or not share:
        return x
    parts = [
        part.roll((_PIXELS * rng.integers(-1, 2, size=2)).tolist(), (1, 2)) if rng.random() < share else part
        for part in x.image.permute(0, 2, 3, 1).tensor_split(_PARTS)
    ]
    return dataclasses.replace(x, image=torch.cat(parts).permute(0, 3, 1, 2))
